/** All YAML is read here, so that no file can take unbounded time or memory. */
import { constructFromEvents, EVENT_ID, parseEvents, type Schema } from "js-yaml";
import type { Anchors } from "./anchors.ts";
import { Expansion, MAX_ADDED_VALUES } from "./expansion.ts";
import { asFault, YamlFault } from "./fault.ts";
import { checkSize } from "./size.ts";

export interface YamlRules {
  readonly schema: Schema;
  /** If true, the last value of a repeated key is used. Otherwise a repeated key is an error. */
  readonly json: boolean;
  readonly maxDepth: number;
  /** The limit for one document. */
  readonly maxAliases: number;
}

/**
 * Reads the documents of one file, which share the limits on aliases. Its methods throw a
 * YamlFault.
 */
export class YamlReader {
  readonly expansion: Expansion;

  constructor(private readonly rules: YamlRules) {
    this.expansion = new Expansion(rules.maxDepth);
  }

  all(text: string): unknown[] {
    return this.#read(text, (events, options) => {
      this.expansion.charge(text, events);
      return constructFromEvents(events, options);
    });
  }

  /** Parses one document or, with `anchors`, one piece of a long list. */
  one(text: string, anchors?: Anchors, keepBefore: number = Infinity): unknown {
    return this.#read(text, (events, options) => {
      if (events.findLastIndex(({ type }) => type === EVENT_ID.DOCUMENT) > 0) {
        throw new YamlFault("a second document begins with no ---");
      }
      const use = this.expansion.charge(text, events, anchors?.byName);
      return anchors && use.defined.size + use.fromEarlier.size
        ? anchors.construct(events, use, options, keepBefore)
        : constructFromEvents(events, options)[0] ?? null;
    });
  }

  #read<T>(
    source: string,
    build: (events: ReturnType<typeof parseEvents>, options: YamlRules & { source: string }) => T,
  ): T {
    const options = { ...this.rules, source, maxTotalMergeKeys: MAX_ADDED_VALUES };
    try {
      checkSize(source);
      return build(parseEvents(source, { maxDepth: options.maxDepth }), options);
    } catch (error) {
      throw asFault(error);
    }
  }
}
