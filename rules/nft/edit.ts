/** A change to one table, and the nftables commands that make it. */
import type { Family } from "../model/mod.ts";
import { FIELD_SEPARATOR } from "../select/mod.ts";
import * as nft from "./json.ts";
import { TABLE } from "./names.ts";
import { type Chain, chainType, type Element, type SetSpec } from "./parts.ts";

export interface TableEdit {
  readonly family: Family;
  readonly addTable?: boolean;
  /** In the way of what is added, or harmful, so they go at once. */
  readonly deleteChains?: readonly string[];
  readonly deleteSets?: readonly string[];
  readonly addSets?: readonly SetSpec[];
  /** Made if missing, and their rules replaced. */
  readonly writeChains?: readonly Chain[];
  /** Those of them that are missing or empty so far. */
  readonly newChains?: readonly string[];
  /** Unused, and emptied now. Kernels before 6.2 refuse to delete them until a later commit. */
  readonly retireChains?: readonly string[];
  readonly retireSets?: readonly string[];
  /** Emptied before anything is added. */
  readonly flushSets?: readonly string[];
  readonly remove?: Iterable<Element>;
  readonly add?: Iterable<Element>;
}

/** In an order in which everything is made before it is used. None for an empty edit. */
export function commandsOf(edit: TableEdit): nft.Command[] {
  const { family, writeChains = [], deleteChains = [], retireChains = [] } = edit;
  const named = (name: string): nft.Named => ({ family, table: TABLE, name });
  const flush = (name: string): nft.Command => ({ flush: { chain: named(name) } });
  const declare = ({ name, hook }: Chain): nft.Command => {
    const base = hook && { type: chainType(hook), hook: hook.name, prio: hook.priority };
    return { add: { chain: base ? { ...named(name), ...base, policy: "accept" } : named(name) } };
  };
  const replaced = writeChains.filter(({ name }) => deleteChains.includes(name));
  const rewritten = writeChains.filter(({ name }) => !deleteChains.includes(name));
  return [
    ...edit.addTable ? [addTable(family)] : [],
    ...rewritten.flatMap((chain) => [declare(chain), flush(chain.name)]),
    ...[...retireChains, ...deleteChains].map(flush),
    ...(edit.deleteSets ?? []).map((name): nft.Command => ({ delete: { set: named(name) } })),
    ...(edit.flushSets ?? []).map((name): nft.Command => ({ flush: { set: named(name) } })),
    ...elementCommands("delete", family, edit.remove ?? []),
    ...deleteChains.map((name): nft.Command => ({ delete: { chain: named(name) } })),
    ...replaced.map(declare),
    ...(edit.addSets ?? []).map((set) => addSet(named(set.name), set)),
    ...writeChains.flatMap(({ name: chain, rules, fingerprints }) =>
      rules.map((expr, i): nft.Command => ({
        add: { rule: { family, table: TABLE, chain, expr, comment: fingerprints[i] } },
      }))
    ),
    ...elementCommands("add", family, edit.add ?? []),
  ];
}

/** Also wakes a table that was made dormant. */
export function addTable(family: Family): nft.Command {
  return { add: { table: { family, name: TABLE } } };
}

/** Succeeds whether or not the table is there. */
export function deleteTable(family: Family): nft.Command[] {
  return [addTable(family), { delete: { table: { family, name: TABLE } } }];
}

function addSet(named: nft.Named, spec: SetSpec): nft.Command {
  const { key, value, dynamicSize: size, gcSeconds, counted } = spec;
  const set = { ...named, type: key.length > 1 ? [...key] : key[0] };
  if (value) return { add: { map: { ...set, map: value } } };
  if (size) {
    const collection = gcSeconds ? { "gc-interval": gcSeconds } : {};
    return { add: { set: { ...set, flags: ["timeout"], size, ...collection } } };
  }
  return { add: { set: counted ? { ...set, stmt: [{ counter: null }] } : set } };
}

function elementCommands(
  verb: "add" | "delete",
  family: Family,
  elements: Iterable<Element>,
): nft.Command[] {
  const bySet = new Map<string, nft.ElementItem[]>();
  let lastKey: string | undefined;
  let keyJson: nft.ElementKey = "";
  for (const { set, key, value, timeoutSeconds: timeout } of elements) {
    // A frontend's elements come together, and share their key.
    if (key !== lastKey) keyJson = keyAsJson(lastKey = key);
    let items = bySet.get(set);
    if (!items) bySet.set(set, items = []);
    if (verb === "delete") items.push(keyJson);
    else if (value !== undefined) items.push([keyJson, valueAsJson(value)]);
    else items.push(timeout ? { elem: { val: keyJson, timeout } } : keyJson);
  }
  return [...bySet].map(([name, elem]) => {
    const object = { element: { family, table: TABLE, name, elem } };
    return verb === "add" ? { add: object } : { delete: object };
  });
}

/** By number, since nft can resolve a name only on a host that has /etc/protocols. */
const PROTOCOL_NUMBERS = new Map<string, number>(Object.entries(nft.PROTOCOL_NUMBERS));

function keyAsJson(key: string): nft.ElementKey {
  const fields = key.split(FIELD_SEPARATOR)
    .map((field) => PROTOCOL_NUMBERS.get(field) ?? numberOrText(field));
  return fields.length > 1 ? { concat: fields } : fields[0];
}

/** An element's key as nft writes it, from the element's JSON. */
export function elementKey(item: nft.ElementItem): string {
  if (Array.isArray(item)) return elementKey(item[0]);
  if (typeof item !== "object") return String(item);
  if ("elem" in item) return elementKey(item.elem.val);
  const protocolOf = (field: nft.Constant): string | undefined =>
    PROTOCOL_NUMBERS.keys().find((name) => PROTOCOL_NUMBERS.get(name) === field);
  return item.concat.map((field, i, { length }) => i < length - 1 && protocolOf(field) || field)
    .join(FIELD_SEPARATOR);
}

function valueAsJson(value: string): nft.Constant | nft.Verdict {
  if (value === "drop") return nft.drop;
  return value.startsWith("goto ") ? nft.goto(value.slice("goto ".length)) : numberOrText(value);
}

function numberOrText(text: string): string | number {
  return /^\d+$/.test(text) ? Number(text) : text;
}
