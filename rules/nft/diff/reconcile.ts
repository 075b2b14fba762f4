/**
 * Computes a full commit: the difference between whatever the kernel has and the desired table. The
 * difference for an incremental commit comes from `Table.update`.
 */
import { sortedBy } from "../../model/mod.ts";
import type { Command } from "../json.ts";
import { CLUSTER_IPS, NODE_PORT_ADDRESSES } from "../names.ts";
import { compileRule } from "../netlink/compile.ts";
import { bytecodeText } from "../netlink/expressions.ts";
import { type Chain, type ChainSpec, chainType, type Element, type SetSpec } from "../parts.ts";
import type { Ruleset } from "../ruleset.ts";
import { commandsOf, deleteTable, type TableEdit } from "./edit.ts";
import { sameRules, type Table } from "./table.ts";

/** Bounds the memory of a full load. A user namespace also limits the size of a transaction. */
const ELEMENTS_PER_STAGE = 1000;

export interface KernelChain {
  readonly hook?: { name: string; priority: number; type: string; accepts: boolean };
  /** Each rule's comment. */
  readonly fingerprints: readonly string[];
  /**
   * Each rule's expressions, since a rule can be replaced while its comment stays. They are read
   * only if the elements are.
   */
  readonly bytecode?: readonly string[];
}

export interface KernelSet {
  /** The types of the key's fields. A type that edgeproxy never uses reads as "other". */
  readonly key: readonly string[];
  readonly value?: string;
  readonly dynamic: boolean;
  /** The set has something that edgeproxy never gives it, such as intervals or a catch-all. */
  readonly unusual: boolean;
  /** Maps each key to its value. The elements of a dynamic set are not read. */
  readonly elements: ReadonlyMap<string, string | undefined>;
}

/** One of edgeproxy's tables, as the kernel has it. */
export interface KernelTable {
  readonly dormant: boolean;
  readonly chains: ReadonlyMap<string, KernelChain>;
  readonly sets: ReadonlyMap<string, KernelSet>;
}

/** Whether the table has a NAT hook. The forward filter that `setup` adds does not count. */
export function isLive(actual: KernelTable | undefined): boolean {
  return actual !== undefined &&
    [...actual.chains.values()].some(({ hook }) => hook?.type === "nat");
}

/**
 * Whether the kernel's table can go on serving, although it may come from a newer state than
 * `table`. That requires that nothing common to all rulesets was emptied, and that it has the
 * host's current NodePort addresses.
 */
export function isIntact(table: Table, actual: KernelTable | undefined): boolean {
  const hasRules = ({ name }: ChainSpec | Chain): boolean =>
    Boolean(actual?.chains.get(name)?.fingerprints.length) &&
    (table.chain(name)?.chains ?? []).every(hasRules);
  const keysIn = (set: string): string[] =>
    [...actual?.sets.get(set)?.elements.keys() ?? []].sort();
  const hasClusterIps = table.claims.winners().some(({ type }) => type === "clusterIP");
  return !actual?.dormant &&
    [...table.chains()].every((chain) => !chain.hook || hasRules(chain)) &&
    keysIn(NODE_PORT_ADDRESSES).join() === table.nodePortAddresses.join() &&
    (keysIn(CLUSTER_IPS).length > 0 || !hasClusterIps);
}

/**
 * Returns the smallest edit, which preserves existing affinity entries and counters. If the kernel
 * has no table, `add` is a generator: iterate it once, and do not change `table` meanwhile.
 */
export function reconcile(table: Table, actual: KernelTable | undefined): TableEdit {
  const { family } = table;
  const chains = sortedBy(table.chains(), ({ name }) => name);
  const sets = sortedBy(table.sets(), ({ name }) => name);
  if (!actual) {
    return { family, addTable: true, addSets: sets, writeChains: chains, add: table.elements() };
  }

  const keptSets = new Map(
    [...actual.sets].filter(([name, actualSet]) => sameKind(table.set(name), actualSet)),
  );
  const addSets = sets.filter(({ name }) => !keptSets.has(name));
  const deleteSets = addSets.map(({ name }) => name).filter((name) => actual.sets.has(name));
  const unusedChains = [...actual.chains.keys()].filter((name) => table.rejects(name));
  const misplaced = chains.filter((chain) => !sameHook(chain, actual.chains.get(chain.name)));
  const isStale = (chain: Chain): boolean => {
    const actualChain = actual.chains.get(chain.name);
    return !actualChain || actualChain.hook?.accepts === false || misplaced.includes(chain) ||
      !sameRules(chain, actualChain.fingerprints) ||
      actualChain.bytecode?.some((text, i) =>
          text !== bytecodeText(compileRule(family, chain.rules[i]))
        ) === true;
  };
  const unusedSets = [...actual.sets].filter(([name]) => !table.set(name));
  const { remove, add } = elementDifference(table, keptSets);
  return {
    family,
    deleteSets,
    deleteChains: [
      ...misplaced.map(({ name }) => name),
      ...unusedChains.filter((name) => actual.chains.get(name)?.hook),
    ],
    addSets,
    // A set can be deleted only once no rule refers to it.
    writeChains: deleteSets.length ? chains : chains.filter(isStale),
    newChains: chains.map(({ name }) => name)
      .filter((name) => !actual.chains.get(name)?.fingerprints.length),
    retireChains: unusedChains.filter((name) => !actual.chains.get(name)?.hook),
    retireSets: unusedSets.map(([name]) => name),
    // Unused sets are emptied, in case one comes back into use before it is deleted.
    remove: remove.concat(
      unusedSets.flatMap(([name, set]) => set.unusual ? [] : elementsIn(name, set)),
    ),
    add,
  };
}

/** Replaces edgeproxy's tables entirely. The same state always gives the same list of commands. */
export function wholeRuleset(ruleset: Ruleset): Command[] {
  return ruleset.tables.flatMap((table) => {
    const add = sortedBy(table.elements(), ({ set, key }) => `${set} ${key}`);
    return [...deleteTable(table.family), ...commandsOf({ ...reconcile(table, undefined), add })];
  });
}

function elementDifference(
  table: Table,
  actual: ReadonlyMap<string, KernelSet>,
): { remove: Element[]; add: Element[] } {
  const add: Element[] = [];
  const unmatched = new Map([...actual].map(([name, { elements }]) => [name, new Map(elements)]));
  for (const element of table.elements()) {
    const inSet = unmatched.get(element.set);
    const matches = inSet?.has(element.key) && inSet.get(element.key) === element.value;
    if (matches) inSet?.delete(element.key);
    else add.push(element);
  }
  return {
    remove: [...unmatched].flatMap(([name, elements]) => elementsIn(name, { elements })),
    add,
  };
}

function elementsIn(set: string, { elements }: Pick<KernelSet, "elements">): Element[] {
  return [...elements].map(([key, value]) => ({ set, key, value }));
}

function sameKind(wanted: SetSpec | undefined, actual: KernelSet): boolean {
  return wanted !== undefined && wanted.key.join() === actual.key.join() && !actual.unusual &&
    wanted.value === actual.value && (wanted.dynamicSize !== undefined) === actual.dynamic;
}

/** Also true if the kernel lacks the chain, since nothing has to be deleted then. */
function sameHook({ hook }: Chain, actual: KernelChain | undefined): boolean {
  if (!actual) return true;
  if (!hook || !actual.hook) return !hook && !actual.hook;
  return actual.hook.type === chainType(hook) && hook.name === actual.hook.name &&
    hook.priority === actual.hook.priority;
}

/**
 * Splits a full commit into transactions, none of them empty. An `idle` table has no NAT hook, so
 * it can be filled in stages that no packet sees. The last transaction adds its base chains, and
 * contains all edits to `live` tables.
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
      if (stage.push(element) < ELEMENTS_PER_STAGE) continue;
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
  // The new sets come first, since the lease may go into one of them.
  const commands = [...last, ...live].flatMap(commandsOf);
  if (commands.length) yield commands;
}
