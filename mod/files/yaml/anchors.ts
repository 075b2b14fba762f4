/**
 * Carries anchors from one piece of a document to the next. js-yaml neither takes nor gives any,
 * so a piece is put in a list: after empty nodes, whose tags yield the earlier values, and before
 * an alias of each of its own anchors.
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
/** js-yaml merges no longer list of mappings. */
const MOST_MERGED = 100;

export class Anchors {
  readonly byName = new Map<string, { readonly size: Size; readonly value: unknown }>();
  #values = 0;

  /** The one document of `events`. Keeps the anchors that come before the offset `keepBefore`. */
  construct(
    events: Event[],
    { defined, borrowed }: AnchorUse,
    options: ConstructorOptions & { schema: Schema },
    keepBefore: number,
  ): unknown {
    const { source } = options;
    const lent = [...borrowed].flatMap(([name, { anchorStart, anchorEnd }]) => {
      const { value } = this.byName.get(name)!;
      // To merge a list, js-yaml must have met its items.
      const items = Array.isArray(value) && value.length <= MOST_MERGED ? value : [];
      return [{ value, anchorStart, anchorEnd }, ...items.map((value) => ({ value }))];
    });
    const standIns = lent.map(({ value, ...anchor }) => {
      const isMapping = typeof value === "object" && value !== null && !Array.isArray(value);
      const tagStart = source.length + (isMapping ? 0 : MAPPING_TAG.length);
      const tagEnd = tagStart + (isMapping ? MAPPING_TAG : OTHER_TAG).length;
      return { ...EMPTY, ...anchor, tagStart, tagEnd };
    });
    const kept = [...defined].filter(([, { name }]) => name.anchorStart < keepBefore);
    const aliases = kept.map(([, { name }]) => name);

    let next = 0;
    const create = (): never => lent[next++]?.value as never;
    const [values] = constructFromEvents(
      [events[0], LIST].concat(standIns, events.slice(1, -1), aliases, END, END),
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
    kept.forEach(([name, { size }], i) => this.#keep(name, size, values[lent.length + 1 + i]));
    return values[lent.length];
  }

  #keep(name: string, size: Size, value: unknown): void {
    this.#values += size.values - (this.byName.get(name)?.size.values ?? 0);
    this.byName.set(name, { size, value });
    if (this.#values <= MAX_ADDED_VALUES) return;
    throw new YamlFault(`anchors hold over ${MAX_ADDED_VALUES} values`, 0, FEWER_ALIASES);
  }
}
