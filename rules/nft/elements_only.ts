/** How near to a table the kernel can be brought while no chain or set can be made. */
import type { TableEdit } from "./edit.ts";
import { HAIRPINS } from "./names.ts";
import type { Element } from "./parts.ts";
import { type HeldTable, isLive, reconcile } from "./reconcile.ts";
import type { Table } from "./table.ts";

export interface ElementsOnly {
  readonly edit: TableEdit;
  /** The Services that keep older rules. */
  readonly waiting: readonly string[];
  /** Whether the edit leaves nothing to be done. */
  readonly isAll: boolean;
}

/** Undefined where the kernel lacks what all Services need. */
export function elementsOnly(table: Table, held: HeldTable | undefined): ElementsOnly | undefined {
  if (!isLive(held)) return undefined;
  const whole = reconcile(table, held);
  const namesOf = (parts: readonly { name: string }[] = []): Set<string> =>
    new Set(parts.map(({ name }) => name));
  const [stale, missingSets] = [namesOf(whole.writeChains), namesOf(whole.addSets)];
  const isAbsent = leadsTo(table, new Set(whole.newChains), missingSets);
  const isStale = leadsTo(table, stale, missingSets);

  const [kept, waiting] = [new Set<string>(), new Set<string>()];
  for (const { id, service } of table.claims.winners()) {
    const chain = table.render(id)!.chain?.name;
    if (chain && isAbsent(chain)) kept.add(id);
    if (chain && isStale(chain)) waiting.add(service.key);
  }
  const add = [...whole.add ?? []].filter(({ key }) => !kept.has(key));
  if (add.some(({ set }) => missingSets.has(set))) return undefined;
  // Older rules may still lead to an endpoint that has left.
  const mayGo = ({ set, key }: Element): boolean =>
    !kept.has(key) && !(set === HAIRPINS && waiting.size);
  return {
    edit: { family: table.family, add, remove: [...whole.remove ?? []].filter(mayGo) },
    waiting: [...waiting],
    isAll: !stale.size && !missingSets.size && !whole.deleteChains?.length,
  };
}

/** Whether a chain is one of `chains`, or needs one of those or of `sets`. */
function leadsTo(
  table: Table,
  chains: ReadonlySet<string>,
  sets: ReadonlySet<string>,
): (chain: string) => boolean {
  const known = new Map<string, boolean>();
  return function test(name: string): boolean {
    const chain = table.chain(name)!;
    const answer = known.get(name) ?? Boolean(
      chains.has(name) || chain.sets?.some((set) => sets.has(set.name)) ||
        chain.chains?.some((next) => test(next.name)),
    );
    known.set(name, answer);
    return answer;
  };
}
