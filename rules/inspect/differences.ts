/** What the kernel holds against what it should hold, by the Services that are touched. */
import type { Family } from "../model/mod.ts";
import type { Element, HeldTable, Ruleset, Table } from "../nft/mod.ts";
import { reconcile, TABLE } from "../nft/mod.ts";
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
  read: (family: Family) => HeldTable | undefined,
): Difference[] {
  return ruleset.tables.flatMap((table) => {
    const { family } = table;
    return compare(table, read(family), new Users(table, ruleset.context)).map((found) => ({
      family,
      ...found,
    }));
  });
}

function compare(table: Table, held: HeldTable | undefined, users: Users): Found[] {
  const ofTable = (change: Found["change"]): Found => ({
    change,
    object: "table",
    name: TABLE,
    services: "all",
  });
  if (!held) return [ofTable("missing")];

  // To replace a set the agent rewrites every chain, sound or not; so take such a set for gone.
  let edit = reconcile(table, held);
  const misshapen = edit.deleteSets ?? [];
  if (misshapen.length) {
    edit = reconcile(table, {
      ...held,
      sets: new Map([...held.sets].filter(([name]) => !misshapen.includes(name))),
    });
  }
  // The agent empties what it no longer uses, and deletes it a little later.
  const strayChains = [...held.chains]
    .filter(([name, { hook, fingerprints }]) =>
      !table.chain(name) && (hook || fingerprints.length)
    );
  const straySets = (edit.retireSets ?? []).filter((name) => held.sets.get(name)?.unusual);
  return [
    ...held.dormant ? [ofTable("dormant")] : [],
    ...(edit.writeChains ?? []).map(({ name }): Found => (
      {
        change: held.chains.has(name) ? "changed" : "missing",
        object: "chain",
        name,
        services: users.ofChain(name),
      }
    )),
    ...strayChains.map(([name]): Found => ({
      change: "extra",
      object: "chain",
      name,
      services: [],
    })),
    ...(edit.addSets ?? []).map(({ name }): Found => (
      {
        change: held.sets.has(name) ? "changed" : "missing",
        object: "set",
        name,
        services: users.ofSet(name),
      }
    )),
    ...straySets.map((name): Found => ({ change: "extra", object: "set", name, services: [] })),
    ...elementDifferences(edit.add ?? [], edit.remove ?? [], users),
  ];
}

function elementDifferences(
  add: Iterable<Element>,
  remove: Iterable<Element>,
  users: Users,
): Found[] {
  const byKey = new Map<string, Found>();
  const about = (element: Element, change: Found["change"]): Found => (
    {
      change,
      object: "element",
      name: element.set,
      key: element.key,
      services: users.ofElement(element),
    }
  );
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
