/** Finds rules that were replaced under their comments, which nothing else about them shows. */
import { commandsOf, SCRATCH_TABLE, TABLE, type Table } from "../../rules/nft/mod.ts";
import { readRuleCode } from "../kernel/nftables/dump.ts";
import type { Dataplane } from "./dataplane.ts";

/**
 * Only libnftables knows what code a rule becomes. So it compiles the wanted chains into a table
 * that has no hook, and so sees no packet, and the kernel's two copies are compared.
 */
export async function alteredChains(wanted: Table, dataplane: Dataplane): Promise<Set<string>> {
  const { family } = wanted;
  const held = readRuleCode(family, TABLE);
  if (!held.size) return new Set();
  const table = { family, name: SCRATCH_TABLE };
  const remove = [{ add: { table } }, { delete: { table } }];
  await dataplane.apply([
    ...remove,
    ...commandsOf({
      family,
      table: SCRATCH_TABLE,
      addTable: true,
      addSets: [...wanted.sets()],
      writeChains: [...wanted.chains()].map((chain) => ({ ...chain, hook: undefined })),
    }),
  ]);
  const compiled = readRuleCode(family, SCRATCH_TABLE);
  await dataplane.apply(remove);
  if (!compiled.size) throw new Error("Another diff ran at the same moment");
  return new Set(compiled.keys().filter((name) => compiled.get(name) !== held.get(name)));
}
