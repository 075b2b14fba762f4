/** From whatever the kernel holds to what it should hold. */
import { sortedBy } from "../model/mod.ts";
import { commandsOf, deleteTable, type TableEdit } from "./edit.ts";
import type { Command } from "./json.ts";
import { ANNOUNCED, CLUSTER_IPS, NODE_PORT_ADDRESSES } from "./names.ts";
import { compileRule } from "./netlink/compile.ts";
import { bytecodeText } from "./netlink/expressions.ts";
import { type Chain, type ChainSpec, chainType, type Element, type SetSpec } from "./parts.ts";
import type { Ruleset } from "./ruleset.ts";
import { sameRules, type Table } from "./table.ts";

export interface KernelChain {
  readonly hook?: { name: string; priority: number; type: string; accepts: boolean };
  /** Each rule's comment. */
  readonly fingerprints: readonly string[];
  /** What each rule does, since one can be replaced under its comment. Read with the elements. */
  readonly bytecode?: readonly string[];
}

export interface KernelSet {
  /** A type that edgeproxy never uses is "other". */
  readonly key: readonly string[];
  readonly value?: string;
  readonly dynamic: boolean;
  /** It has intervals, a limit, a catch-all or the like, which no set of ours has. */
  readonly unusual: boolean;
  /** Key to value. Not read for a dynamic set. */
  readonly elements: ReadonlyMap<string, string | undefined>;
}

/** One of edgeproxy's tables, as the kernel has it. */
export interface KernelTable {
  readonly dormant: boolean;
  readonly chains: ReadonlyMap<string, KernelChain>;
  readonly sets: ReadonlyMap<string, KernelSet>;
}

/** Whether it translates packets. The filter that setup adds does not count. */
export function isLive(held: KernelTable | undefined): boolean {
  return held !== undefined && [...held.chains.values()].some(({ hook }) => hook?.type === "nat");
}

/**
 * Whether the kernel's table can go on serving, although it may be of a newer state than `table`:
 * nothing that every ruleset has was emptied, it has the host's present addresses, and it guards
 * those that may be announced.
 */
export function isWhole(table: Table, held: KernelTable | undefined): boolean {
  const hasRules = ({ name }: ChainSpec | Chain): boolean =>
    Boolean(held?.chains.get(name)?.fingerprints.length) &&
    (table.chain(name)?.chains ?? []).every(hasRules);
  const keysIn = (set: string): string[] => [...held?.sets.get(set)?.elements.keys() ?? []].sort();
  const hasClusterIps = table.claims.winners().some(({ type }) => type === "clusterIP");
  const guarded = new Set(keysIn(ANNOUNCED));
  const isExposed = table.set(ANNOUNCED) && table.claims.winners()
    .some(({ address }) => address && table.announces(address) && !guarded.has(address));
  return !isExposed && !held?.dormant &&
    [...table.chains()].every((chain) => !chain.hook || hasRules(chain)) &&
    keysIn(NODE_PORT_ADDRESSES).join() === table.nodePortAddresses.join() &&
    (keysIn(CLUSTER_IPS).length > 0 || !hasClusterIps);
}

/**
 * The least edit, which keeps the affinity and counters that are there. Where `held` is absent,
 * `add` is rendered as it is read, once, and the table must not change meanwhile.
 */
export function reconcile(table: Table, held: KernelTable | undefined): TableEdit {
  const { family } = table;
  const chains = sortedBy(table.chains(), ({ name }) => name);
  const sets = sortedBy(table.sets(), ({ name }) => name);
  if (!held) {
    return { family, addTable: true, addSets: sets, writeChains: chains, add: table.elements() };
  }

  const keptSets = new Map(
    [...held.sets].filter(([name, heldSet]) => sameKind(table.set(name), heldSet)),
  );
  const addSets = sets.filter(({ name }) => !keptSets.has(name));
  const deleteSets = addSets.map(({ name }) => name).filter((name) => held.sets.has(name));
  const unusedChains = [...held.chains.keys()].filter((name) => table.rejects(name));
  const misplaced = chains.filter((chain) => !sameHook(chain, held.chains.get(chain.name)));
  const isStale = (chain: Chain): boolean => {
    const heldChain = held.chains.get(chain.name);
    return !heldChain || heldChain.hook?.accepts === false || misplaced.includes(chain) ||
      !sameRules(chain, heldChain.fingerprints) ||
      heldChain.bytecode?.some((held, i) =>
          held !== bytecodeText(compileRule(family, chain.rules[i]))
        ) === true;
  };
  const unusedSets = [...held.sets].filter(([name]) => !table.set(name));
  const { remove, add } = elementDifference(table, keptSets);
  return {
    family,
    deleteSets,
    deleteChains: [
      ...misplaced.map(({ name }) => name),
      ...unusedChains.filter((name) => held.chains.get(name)?.hook),
    ],
    addSets,
    // A set can be deleted only once no rule refers to it.
    writeChains: deleteSets.length ? chains : chains.filter(isStale),
    newChains: chains.map(({ name }) => name)
      .filter((name) => !held.chains.get(name)?.fingerprints.length),
    retireChains: unusedChains.filter((name) => !held.chains.get(name)?.hook),
    retireSets: unusedSets.map(([name]) => name),
    // A set that comes back into use before it is deleted must come back empty.
    remove: remove.concat(
      unusedSets.flatMap(([name, set]) => set.unusual ? [] : heldIn(name, set)),
    ),
    add,
  };
}

/** Replaces edgeproxy's tables whole. The same state gives the same commands, in the same order. */
export function wholeRuleset(ruleset: Ruleset): Command[] {
  return ruleset.tables.flatMap((table) => {
    const add = sortedBy(table.elements(), ({ set, key }) => `${set} ${key}`);
    return [...deleteTable(table.family), ...commandsOf({ ...reconcile(table, undefined), add })];
  });
}

function elementDifference(
  table: Table,
  held: ReadonlyMap<string, KernelSet>,
): { remove: Element[]; add: Element[] } {
  const add: Element[] = [];
  const unmatched = new Map([...held].map(([name, { elements }]) => [name, new Map(elements)]));
  for (const element of table.elements()) {
    const inSet = unmatched.get(element.set);
    const matches = inSet?.has(element.key) && inSet.get(element.key) === element.value;
    if (matches) inSet?.delete(element.key);
    else add.push(element);
  }
  return { remove: [...unmatched].flatMap(([name, elements]) => heldIn(name, { elements })), add };
}

function heldIn(set: string, { elements }: Pick<KernelSet, "elements">): Element[] {
  return [...elements].map(([key, value]) => ({ set, key, value }));
}

function sameKind(wanted: SetSpec | undefined, held: KernelSet): boolean {
  return wanted !== undefined && wanted.key.join() === held.key.join() && !held.unusual &&
    wanted.value === held.value && (wanted.dynamicSize !== undefined) === held.dynamic;
}

/** True of a missing chain too, which is in nobody's way. */
function sameHook({ hook }: Chain, held: KernelChain | undefined): boolean {
  if (!held) return true;
  if (!hook || !held.hook) return !hook && !held.hook;
  return held.hook.type === chainType(hook) && hook.name === held.hook.name &&
    hook.priority === held.hook.priority;
}
