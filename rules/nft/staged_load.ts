import { commandsOf, type TableEdit } from "./edit.ts";
import type { Command } from "./json.ts";
import type { Element, SetSpec } from "./parts.ts";

/** It bounds the memory that a load takes, and a user namespace limits the size of a transaction. */
const ELEMENTS_A_STAGE = 1000;

/**
 * Transactions, none of them empty. An `idle` table has no NAT hook, so no packet sees it being
 * filled a piece at a time. The last transaction hooks it in, and holds all edits to `live` tables.
 */
export function* stagedLoad(
  live: readonly TableEdit[],
  idle: readonly TableEdit[],
): Generator<Command[]> {
  const last: TableEdit[] = [];
  for (const { add = [], addSets = [], writeChains = [], ...edit } of idle) {
    const { family } = edit;
    const unhooked = writeChains.filter(({ hook }) => !hook);
    // nft marks a set as dynamic only if a rule in the same transaction updates it.
    const usedEarly = new Set(unhooked.flatMap(({ sets = [] }) => sets.map(({ name }) => name)));
    const isLate = ({ name, dynamicSize }: SetSpec): boolean =>
      dynamicSize !== undefined && !usedEarly.has(name);
    const early = addSets.filter((set) => !isLate(set));
    const frame = commandsOf({ ...edit, addSets: early, writeChains: unhooked });
    if (frame.length) yield frame;
    let stage: Element[] = [];
    for (const element of add) {
      if (stage.push(element) < ELEMENTS_A_STAGE) continue;
      yield commandsOf({ family, add: stage });
      stage = [];
    }
    if (stage.length) yield commandsOf({ family, add: stage });
    last.push({
      family,
      addSets: addSets.filter(isLate),
      writeChains: writeChains.filter(({ hook }) => hook),
    });
  }
  // In this order, since the lease goes into a set that may be new.
  const commands = [...last, ...live].flatMap(commandsOf);
  if (commands.length) yield commands;
}
