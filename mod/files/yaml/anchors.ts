/**
 * Carries YAML anchors from one piece of a long list to the next. js-yaml has no way to pass
 * anchors in or out, so the piece is wrapped in a list. Before the piece come empty nodes, whose
 * custom tags construct the values of earlier anchors. After it comes an alias to each of its own
 * anchors, which brings their values out.
 */
import {
  constructFromEvents,
  type ConstructorOptions,
  type Event,
  mapTag,
  parseEvents,
  type Schema,
  seqTag,
} from "js-yaml";
import { type AnchorUse, MAX_ADDED_VALUES, type Size } from "./expansion.ts";
import { FEWER_ALIASES, YamlFault } from "./fault.ts";

const [MAPPING_TAG, OTHER_TAG] = ["!earlier-mapping", "!earlier-value"];
const [, LIST, EMPTY, END] = parseEvents("-", {});
/** js-yaml refuses a merge key that lists more mappings than this. */
const MAX_MERGED_MAPPINGS = 100;

export class Anchors {
  readonly byName = new Map<string, { readonly size: Size; readonly value: unknown }>();
  #values = 0;

  /**
   * Builds the single document in `events`, and remembers the anchors that it defines before the
   * offset `keepBefore`.
   */
  construct(
    events: Event[],
    { defined, fromEarlier }: AnchorUse,
    options: ConstructorOptions & { schema: Schema },
    keepBefore: number,
  ): unknown {
    const { source } = options;
    const inherited = [...fromEarlier].flatMap(([name, { anchorStart, anchorEnd }]) => {
      const { value } = this.byName.get(name)!;
      // js-yaml merges a list of mappings only if it has constructed each of them itself.
      const items = Array.isArray(value) && value.length <= MAX_MERGED_MAPPINGS ? value : [];
      return [{ value, anchorStart, anchorEnd }, ...items.map((value) => ({ value }))];
    });
    const placeholders = inherited.map(({ value, ...anchor }) => {
      const isMapping = typeof value === "object" && value !== null && !Array.isArray(value);
      const tagStart = source.length + (isMapping ? 0 : MAPPING_TAG.length);
      const tagEnd = tagStart + (isMapping ? MAPPING_TAG : OTHER_TAG).length;
      return { ...EMPTY, ...anchor, tagStart, tagEnd };
    });
    const kept = [...defined].filter(([, { name }]) => name.anchorStart < keepBefore);
    const aliases = kept.map(([, { name }]) => name);

    let next = 0;
    const create = (): never => inherited[next++]?.value as never;
    const [values] = constructFromEvents(
      [events[0], LIST].concat(placeholders, events.slice(1, -1), aliases, END, END),
      {
        ...options,
        source: source + MAPPING_TAG + OTHER_TAG,
        schema: options.schema.withTags(
          { ...mapTag, tagName: MAPPING_TAG, create },
          { ...seqTag, tagName: OTHER_TAG, create },
        ),
        maxAliases: options.maxAliases! + aliases.length,
      },
    ) as unknown[][];
    kept.forEach(([name, { size }], i) => this.#keep(name, size, values[inherited.length + 1 + i]));
    return values[inherited.length];
  }

  #keep(name: string, size: Size, value: unknown): void {
    this.#values += size.values - (this.byName.get(name)?.size.values ?? 0);
    this.byName.set(name, { size, value });
    if (this.#values <= MAX_ADDED_VALUES) return;
    throw new YamlFault(`anchors contain over ${MAX_ADDED_VALUES} values`, 0, FEWER_ALIASES);
  }
}
