/**
 * One edit as the transactions that lose no packet.
 *
 * A transaction is atomic for each lookup, but not for a packet: one that is in flight keeps the old
 * rules, and finds the new elements from some lookup on. So a new verdict must lead to chains that
 * were there before, and the old verdict must find whole endpoints among the new elements.
 */
import { detourOf, mayNeedDetour, partsBeside } from "./detour.ts";
import type { TableEdit } from "./edit.ts";
import { changesOf, type ElementChange, isInMap, isVerdict, statesOf } from "./element_changes.ts";
import { refuse } from "./frontend_rules.ts";
import { type Chain, type Element, missingFrom } from "./parts.ts";
import type { Table } from "./table.ts";

export interface Transition {
  /** Adds what nothing refers to yet. */
  readonly make?: TableEdit;
  /** After this, packets go where they should. */
  readonly switch: TableEdit;
  /** Each once the packets that were in flight at the one before have left. */
  readonly later: readonly TableEdit[];
}

/** `edit` brings the kernel's table, which packets go through, to `table`. */
export function transitionOf(table: Table, edit: TableEdit): Transition {
  const { family, newChains = [], writeChains = [], deleteChains = [], deleteSets = [] } = edit;
  const [remove, add] = [[...edit.remove ?? []], [...edit.add ?? []]];
  const mayLose = newChains.length || remove.some(mayNeedDetour);
  // Another program has put something in the way, and nothing can be made until that is gone.
  const isBlocked = deleteSets.length || deleteChains.some((name) => table.chain(name));
  if (!mayLose || isBlocked) return { switch: edit, later: [] };

  const changes = changesOf(remove, add);
  const isNew = new Set(newChains);
  const detours = changes.flatMap((change) => detourOf(table, change) ?? []);
  const spare = partsBeside(table, detours.flatMap(({ chain }) => chain ?? []));
  const needsChainsFirst = detours.length ||
    changes.some((change) => switchesTo(isNew, change) && wasServed(table, change));
  if (!needsChainsFirst) return { switch: edit, later: [] };

  const comesFirst = ({ name, hook }: Chain): boolean => isNew.has(name) && !hook;
  const make: TableEdit = {
    family,
    addSets: [...edit.addSets ?? [], ...spare.sets],
    writeChains: [...writeChains.filter(comesFirst), ...spare.chains],
  };
  const rest = {
    ...edit,
    addSets: [],
    writeChains: writeChains.filter((each) => !comesFirst(each)),
  };
  if (!detours.length) return { make, switch: rest, later: [] };

  const detoured = new Set(detours.map(({ key }) => key));
  const goesStraight = (each: Element): boolean => !isInMap(each) || !detoured.has(each.key);
  const [there, back, tidy] = [0, 1, 2].map((i) => ({
    family,
    remove: detours.flatMap(({ states }) => missingFrom(states[i + 1], states[i])),
    add: detours.flatMap(({ states }) => missingFrom(states[i], states[i + 1])),
  }));
  const withSpare = (
    names: readonly string[] = [],
    parts: readonly { name: string }[],
  ): string[] => [...new Set([...names, ...parts.map(({ name }) => name)])];
  return {
    make,
    switch: {
      ...rest,
      retireChains: [],
      retireSets: [],
      remove: remove.filter(goesStraight).concat(there.remove),
      add: add.filter(goesStraight).concat(there.add),
    },
    later: [back, {
      ...tidy,
      retireChains: withSpare(edit.retireChains, spare.chains),
      retireSets: withSpare(edit.retireSets, spare.sets),
    }],
  };
}

function switchesTo(chains: ReadonlySet<string>, { added }: ElementChange): boolean {
  return added.some((each) => isVerdict(each) && chains.has(each.value!.slice("goto ".length)));
}

/** A dropped packet counts, since it is sent again, and a refused one is not. */
function wasServed(table: Table, change: ElementChange): boolean {
  return statesOf(table, change).was.some(({ value }) => value !== `goto ${refuse.name}`);
}
