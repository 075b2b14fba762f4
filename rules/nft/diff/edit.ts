/** A change to one table, and the nftables commands that make it. */
import type { Family } from "../../model/mod.ts";
import { FIELD_SEPARATOR } from "../../select/mod.ts";
import * as nft from "../json.ts";
import { TABLE } from "../names.ts";
import {
  buildChain,
  type Chain,
  type ChainBody,
  chainType,
  type Element,
  type SetSpec,
} from "../parts.ts";

/** Protocols are written as numbers, since nft needs /etc/protocols to resolve a name. */
const PROTOCOL_NUMBERS = new Map<string, number>(Object.entries(nft.PROTOCOL_NUMBERS));

export interface TableEdit<TableFamily = Family> {
  readonly family: TableFamily;
  /** The default is the table of the Services. */
  readonly table?: string;
  readonly addTable?: boolean;
  /** Deleted at once, because they are harmful or have the name of something that is added. */
  readonly deleteChains?: readonly string[];
  readonly deleteSets?: readonly string[];
  readonly addSets?: readonly SetSpec[];
  /** These chains are created if they are missing, and their rules are replaced. */
  readonly writeChains?: readonly Chain[];
  /** The names of the `writeChains` that were missing or empty. */
  readonly newChains?: readonly string[];
  /** These are emptied but not deleted, which kernels before 6.2 allow only in a later commit. */
  readonly retireChains?: readonly string[];
  readonly retireSets?: readonly string[];
  /** These sets are emptied before anything is added. */
  readonly flushSets?: readonly string[];
  readonly remove?: Iterable<Element>;
  readonly add?: Iterable<Element>;
}

/** Orders the commands so that everything exists before it is used. An empty edit gives none. */
export function commandsOf(edit: TableEdit<nft.TableFamily>): nft.Command[] {
  const { family, table = TABLE, writeChains = [], deleteChains = [], retireChains = [] } = edit;
  const named = (name: string): nft.Named => ({ family, table, name });
  const flush = (name: string): nft.Command => ({ flush: { chain: named(name) } });
  const declare = ({ name, hook }: Chain): nft.Command => {
    const device = hook?.device ? { dev: hook.device } : {};
    const base = hook && { type: chainType(hook), hook: hook.name, prio: hook.priority, ...device };
    return { add: { chain: base ? { ...named(name), ...base, policy: "accept" } : named(name) } };
  };
  const replaced = writeChains.filter(({ name }) => deleteChains.includes(name));
  const rewritten = writeChains.filter(({ name }) => !deleteChains.includes(name));
  return [
    ...edit.addTable ? [addTable(family, table)] : [],
    ...rewritten.flatMap((chain) => [declare(chain), flush(chain.name)]),
    ...[...retireChains, ...deleteChains].map(flush),
    ...(edit.deleteSets ?? []).map((name): nft.Command => ({ delete: { set: named(name) } })),
    ...(edit.flushSets ?? []).map((name): nft.Command => ({ flush: { set: named(name) } })),
    ...elementCommands("delete", { family, table }, edit.remove ?? []),
    ...deleteChains.map((name): nft.Command => ({ delete: { chain: named(name) } })),
    ...replaced.map(declare),
    ...(edit.addSets ?? []).map((set) => addSet(named(set.name), set)),
    ...writeChains.flatMap(({ name: chain, rules, fingerprints }) =>
      rules.map((expr, i): nft.Command => ({
        add: { rule: { family, table, chain, expr, comment: fingerprints[i] } },
      }))
    ),
    ...elementCommands("add", { family, table }, edit.add ?? []),
  ];
}

/** Adding a table that exists also clears its `dormant` flag. */
export function addTable(family: nft.TableFamily, name = TABLE): nft.Command {
  return { add: { table: { family, name } } };
}

/** Adds the table first, so that the deletion succeeds whether or not it exists. */
export function deleteTable(family: nft.TableFamily, name = TABLE): nft.Command[] {
  return [addTable(family, name), { delete: { table: { family, name } } }];
}

/** Replaces a small table whole, with these chains and the sets and elements that they list. */
export function replaceTable(
  family: nft.TableFamily,
  table: string,
  chains: readonly [name: string, ChainBody][],
): nft.Command[] {
  const sets = new Map(chains.flatMap(([, { sets = [] }]) => sets.map((set) => [set.name, set])));
  return [
    ...deleteTable(family, table),
    ...commandsOf({
      family,
      table,
      addTable: true,
      addSets: [...sets.values()],
      writeChains: chains.map(([name, body]) => buildChain({ name, build: () => body })),
      add: chains.flatMap(([, { elements = [] }]) => elements),
    }),
  ];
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
  table: nft.InTable,
  elements: Iterable<Element>,
): nft.Command[] {
  const bySet = new Map<string, nft.ElementItem[]>();
  let lastKey: string | undefined;
  let keyJson: nft.ElementKey = "";
  for (const { set, key, value, timeoutSeconds: timeout } of elements) {
    // A frontend's elements are adjacent and have the same key, so the key is converted once.
    if (key !== lastKey) keyJson = keyAsJson(lastKey = key);
    let items = bySet.get(set);
    if (!items) bySet.set(set, items = []);
    if (verb === "delete") items.push(keyJson);
    else if (value !== undefined) items.push([keyJson, valueAsJson(value)]);
    else items.push(timeout ? { elem: { val: keyJson, timeout } } : keyJson);
  }
  return [...bySet].map(([name, elem]) => {
    const object = { element: { ...table, name, elem } };
    return verb === "add" ? { add: object } : { delete: object };
  });
}

function keyAsJson(key: string): nft.ElementKey {
  const fields = key.split(FIELD_SEPARATOR)
    .map((field) => PROTOCOL_NUMBERS.get(field) ?? numberOrText(field));
  return fields.length > 1 ? { concat: fields } : fields[0];
}

/** Converts an element's JSON to its key in nft's text syntax. */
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
