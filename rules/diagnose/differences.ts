/** What the kernel holds against what it should hold, by the Services that are touched. */
import type { Family } from "../model/mod.ts";
import {
  type Element,
  type KernelTable,
  reconcile,
  type Ruleset,
  TABLE,
  type Table,
  type TableEdit,
} from "../nft/mod.ts";
import { Users } from "./users.ts";

export interface Difference {
  readonly family: Family;
  readonly change: "missing" | "extra" | "changed" | "dormant";
  readonly object: "table" | "chain" | "set" | "element";
  /** For an element, its set's or map's. */
  readonly name: string;
  readonly key?: string;
  /** A map element's value in the kernel, and the one it should have. */
  readonly held?: string;
  readonly wanted?: string;
  /** `all` for what every packet passes; empty for what belongs to no Service. */
  readonly services: readonly string[] | "all";
}

type Found = Omit<Difference, "family">;

export function differences(
  ruleset: Ruleset,
  read: (family: Family) => KernelTable | undefined,
): Difference[] {
  return ruleset.tables.flatMap((table) =>
    compare(table, read(table.family), new Users(table, ruleset.context)).map((found) => ({
      family: table.family,
      ...found,
    }))
  );
}

function compare(table: Table, held: KernelTable | undefined, users: Users): Found[] {
  if (!held) return [{ change: "missing", object: "table", name: TABLE, services: "all" }];
  const unlike = (object: "chain" | "set", { name }: { name: string }): Found => {
    const services = object === "chain" ? users.ofChain(name) : users.ofSet(name);
    return { change: held[`${object}s`].has(name) ? "changed" : "missing", object, name, services };
  };
  const stray = (object: "chain" | "set", name: string): Found => ({
    change: "extra",
    object,
    name,
    services: [],
  });

  // To replace a set the agent rewrites every chain, sound or not; so take such a set for gone.
  let edit = reconcile(table, held);
  const misshapen = edit.deleteSets ?? [];
  if (misshapen.length) {
    const sets = new Map([...held.sets].filter(([name]) => !misshapen.includes(name)));
    edit = reconcile(table, { ...held, sets });
  }
  // The agent empties what it no longer uses, and deletes it a little later.
  const strayChains = [...held.chains]
    .filter(([name, { hook, fingerprints }]) =>
      table.rejects(name) && (hook || fingerprints.length)
    );
  const straySets = (edit.retireSets ?? []).filter((name) => held.sets.get(name)?.unusual);
  const dormant: Found = { change: "dormant", object: "table", name: TABLE, services: "all" };
  return [
    ...held.dormant ? [dormant] : [],
    ...(edit.writeChains ?? []).map((chain) => unlike("chain", chain)),
    ...strayChains.map(([name]) => stray("chain", name)),
    ...(edit.addSets ?? []).map((set) => unlike("set", set)),
    ...straySets.map((name) => stray("set", name)),
    ...elementDifferences(edit, users),
  ];
}

function elementDifferences({ add = [], remove = [] }: TableEdit, users: Users): Found[] {
  const byKey = new Map<string, Found>();
  const about = (each: Element, change: Found["change"]): Found => {
    const services = users.ofElement(each);
    return { change, object: "element", name: each.set, key: each.key, services };
  };
  for (const each of remove) {
    byKey.set(`${each.set} ${each.key}`, { ...about(each, "extra"), held: each.value });
  }
  for (const each of add) {
    const other = byKey.get(`${each.set} ${each.key}`);
    const found = other ? { ...other, change: "changed" as const } : about(each, "missing");
    byKey.set(`${each.set} ${each.key}`, { ...found, wanted: each.value });
  }
  return [...byKey.values()];
}
