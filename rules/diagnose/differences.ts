/**
 * Compares the kernel's tables with the ruleset, and names the Services that each difference
 * affects.
 */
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
import { Dependents } from "./dependents.ts";

export interface Difference {
  readonly family: Family;
  readonly change: "missing" | "extra" | "changed" | "dormant";
  readonly object: "table" | "chain" | "set" | "element";
  /** For an element, this is the name of its set or map. */
  readonly name: string;
  readonly key?: string;
  /** For a map element, `held` is its value in the kernel and `wanted` is the correct one. */
  readonly held?: string;
  readonly wanted?: string;
  /** The Services affected: `all` if every packet passes the part, and none if it is stray. */
  readonly services: readonly string[] | "all";
}

type TableDifference = Omit<Difference, "family">;

export function differences(
  ruleset: Ruleset,
  read: (family: Family) => KernelTable | undefined,
): Difference[] {
  return ruleset.tables.flatMap((table) =>
    compare(table, read(table.family), new Dependents(table, ruleset.context)).map((found) => ({
      family: table.family,
      ...found,
    }))
  );
}

function compare(
  table: Table,
  actual: KernelTable | undefined,
  dependents: Dependents,
): TableDifference[] {
  if (!actual) return [{ change: "missing", object: "table", name: TABLE, services: "all" }];
  const mismatch = (object: "chain" | "set", { name }: { name: string }): TableDifference => {
    const services = object === "chain" ? dependents.ofChain(name) : dependents.ofSet(name);
    return {
      change: actual[`${object}s`].has(name) ? "changed" : "missing",
      object,
      name,
      services,
    };
  };
  const stray = (object: "chain" | "set", name: string): TableDifference => ({
    change: "extra",
    object,
    name,
    services: [],
  });

  // To replace a set, the agent rewrites every chain, including the correct ones. Treat such a set
  // as absent, so that those chains are not reported as differences.
  let edit = reconcile(table, actual);
  const wrongSets = edit.deleteSets ?? [];
  if (wrongSets.length) {
    const sets = new Map([...actual.sets].filter(([name]) => !wrongSets.includes(name)));
    edit = reconcile(table, { ...actual, sets });
  }
  // The agent empties a chain that it no longer uses and deletes it a little later, so an empty
  // chain with no hook is not a difference.
  const strayChains = [...actual.chains]
    .filter(([name, { hook, fingerprints }]) =>
      table.rejects(name) && (hook || fingerprints.length)
    );
  const straySets = (edit.retireSets ?? []).filter((name) => actual.sets.get(name)?.unusual);
  const dormant: TableDifference = {
    change: "dormant",
    object: "table",
    name: TABLE,
    services: "all",
  };
  return [
    ...actual.dormant ? [dormant] : [],
    ...(edit.writeChains ?? []).map((chain) => mismatch("chain", chain)),
    ...strayChains.map(([name]) => stray("chain", name)),
    ...(edit.addSets ?? []).map((set) => mismatch("set", set)),
    ...straySets.map((name) => stray("set", name)),
    ...elementDifferences(edit, dependents),
  ];
}

function elementDifferences(
  { add = [], remove = [] }: TableEdit,
  dependents: Dependents,
): TableDifference[] {
  const byKey = new Map<string, TableDifference>();
  const about = (each: Element, change: TableDifference["change"]): TableDifference => {
    const services = dependents.ofElement(each);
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
