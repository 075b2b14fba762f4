/** Measures how far aliases and merge keys expand, before anything is built from them. */
import { type AliasEvent, type Event, EVENT_ID } from "js-yaml";
import { countLines, FEWER_ALIASES, tooDeep, YamlFault } from "./fault.ts";

/**
 * The limits on what aliases add to a file. A few nested aliases can expand to billions of values.
 */
export const MAX_ADDED_VALUES = 1_000_000;
export const MAX_ADDED_LENGTH = 32 * 1024 * 1024;

/** The size of a node with its aliases expanded. */
export interface Size {
  values: number;
  length: number;
  depth: number;
}

interface Node extends Size {
  /** Counts the children while the node is open. Absent once it is complete. */
  children?: number;
  readonly isMapping?: boolean;
}

export interface AnchorUse {
  /** The last definition of each anchor, with an alias event that refers to it. */
  readonly defined: Map<string, { readonly size: Node; readonly name: AliasEvent }>;
  /** One alias for each anchor that was defined in an earlier piece. */
  readonly fromEarlier: Map<string, AliasEvent>;
}

/** Counts what aliases have added to one file. */
export class Expansion {
  #values = 0;
  #length = 0;

  constructor(private readonly maxDepth: number) {}

  get isExhausted(): boolean {
    return this.#values > MAX_ADDED_VALUES || this.#length > MAX_ADDED_LENGTH;
  }

  /** Counts the aliases in `events`, and throws a YamlFault if they exceed a limit. */
  charge(text: string, events: Event[], earlier?: ReadonlyMap<string, { size: Size }>): AnchorUse {
    const use: AnchorUse = { defined: new Map(), fromEarlier: new Map() };
    if (!events.some((each) => "anchorStart" in each && each.anchorStart >= 0)) return use;
    const open: Node[] = [];
    for (const event of events) {
      if (event.type === EVENT_ID.POP) {
        const node = open.pop()!;
        node.children = undefined;
        if (open.length) addTo(open.at(-1)!, node);
      } else if (event.type === EVENT_ID.ALIAS) {
        const name = text.slice(event.anchorStart, event.anchorEnd);
        const node = use.defined.get(name)?.size ?? earlier?.get(name)?.size;
        // js-yaml reports an unknown alias later.
        if (!node) continue;
        if (!use.defined.has(name)) use.fromEarlier.set(name, event);
        const reason = this.#spend(node, open.length - 1);
        if (reason) {
          throw new YamlFault(reason, countLines(text.slice(0, event.anchorStart)), FEWER_ALIASES);
        }
        addTo(open.at(-1)!, node);
      } else {
        const size: Node = event.type === EVENT_ID.SCALAR
          ? { values: 1, length: event.valueEnd - event.valueStart, depth: 0 }
          : {
            values: 1,
            length: 0,
            depth: 1,
            children: 0,
            isMapping: event.type === EVENT_ID.MAPPING,
          };
        if (size.depth) open.push(size);
        else addTo(open.at(-1)!, size);
        if (event.type === EVENT_ID.DOCUMENT || event.anchorStart < 0) continue;
        const { anchorStart, anchorEnd } = event;
        const name = { type: EVENT_ID.ALIAS, anchorStart, anchorEnd };
        use.defined.set(text.slice(anchorStart, anchorEnd), { size, name });
      }
    }
    return use;
  }

  /** Counts one alias. Returns the reason if it must be refused. */
  #spend({ values, length, depth, children }: Node, level: number): string | undefined {
    if (children !== undefined) return "an alias is inside what it stands for";
    if (level + depth > this.maxDepth) return `with its aliases, ${tooDeep(this.maxDepth)}`;
    this.#values += values;
    this.#length += length;
    if (!this.isExhausted) return;
    return this.#values > MAX_ADDED_VALUES
      ? `aliases expand to over ${MAX_ADDED_VALUES} values`
      : `aliases expand to over ${MAX_ADDED_LENGTH >> 20} MiB of text`;
  }
}

function addTo(parent: Node, child: Size): void {
  const isKey = parent.isMapping && parent.children!++ % 2 === 0;
  if (!isKey) parent.values += child.values;
  parent.length += child.length;
  parent.depth = Math.max(parent.depth, child.depth + 1);
}
