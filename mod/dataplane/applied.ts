/** Writes edits to the kernel in a safe order, and deletes chains and sets that fell out of use. */
import { FAMILIES, type Family } from "../../rules/model/mod.ts";
import { addTable, commandsOf, deleteTable } from "../../rules/nft/diff/edit.ts";
import {
  isIntact,
  isLive,
  reconcile,
  stagedLoad,
  wholeRuleset,
} from "../../rules/nft/diff/reconcile.ts";
import { type Transition, transitionOf } from "../../rules/nft/diff/transition.ts";
import type { Element, Ruleset, TableEdit } from "../../rules/nft/mod.ts";
import { LEASE } from "../../rules/nft/names.ts";
import { leaseElement } from "../../rules/nft/render/precedence.ts";
import { sleep } from "../async/mod.ts";
import { Errno } from "../linux/libc.ts";
import { Refusal } from "../linux/nftables/refusal.ts";
import { log } from "../log/mod.ts";
import type { Dataplane, Transaction } from "./dataplane.ts";

/**
 * How long an unused part stays. Kernels before 6.2 release its references some time after a
 * commit.
 */
export const RETIREMENT_MS = 1000;
/** The wait for packets in flight. They take microseconds, unless a hypervisor pauses their CPU. */
const IN_FLIGHT_MS = 20;

export interface Reconciled {
  /** Whether the kernel had to be changed. */
  readonly changed: boolean;
  /** The elements that the kernel had and should not have had. */
  readonly removed: readonly Element[];
}

/** Tracks whether the kernel still has what was last written. Call one method at a time. */
export class Applied {
  /** The time at which each unused chain or set may be deleted, keyed by `family kind name`. */
  readonly retired = new Map<string, number>();
  #isKnown = false;

  constructor(private readonly dataplane: Dataplane) {}

  /** False while the kernel's tables may differ from what was last written. */
  get isKnown(): boolean {
    return this.#isKnown;
  }

  /** Makes the next commit read the kernel's tables and repair them. */
  invalidate(): void {
    this.#isKnown = false;
  }

  /** Whether the kernel's tables, which the previous agent may have left, can go on serving. */
  canKeepServing({ tables }: Ruleset): boolean {
    return tables.every((table) => isIntact(table, this.dataplane.read(table.family)));
  }

  /** Sends the edits as one transaction. Returns false if there was nothing to send. */
  async apply(edits: readonly TableEdit[]): Promise<boolean> {
    const commands = edits.flatMap(commandsOf);
    if (commands.length) await this.#run(commands);
    for (const edit of edits) this.#noteRetired(edit);
    return commands.length > 0;
  }

  /** Applies incremental edits without losing a packet. Returns false if they were empty. */
  async change(edits: readonly TableEdit[], ruleset: Ruleset): Promise<boolean> {
    const transitions = edits.map((edit) => transitionOf(ruleset.table(edit.family)!, edit));
    const made = await this.apply(transitions.flatMap(({ make }) => make ?? []));
    const switched = await this.apply(transitions.map((each) => each.switch));
    await this.#finish(transitions);
    return made || switched;
  }

  /** Reads and corrects the kernel's tables. Packets see the change happen in one transaction. */
  async reconcile(ruleset: Ruleset): Promise<Reconciled> {
    // Set this before the write, so that damage during the write still causes another repair.
    this.#isKnown = true;
    const [live, idle]: TableEdit[][] = [[], []];
    const transitions: Transition[] = [];
    const dormant: Family[] = [];
    const leases: TableEdit[] = [];
    for (const table of ruleset.tables) {
      const actual = this.dataplane.read(table.family);
      if (actual?.dormant) dormant.push(table.family);
      const edit = reconcile(table, actual);
      // Add the lease together with its rules, or kube-proxy's leftovers would win for a moment.
      if (edit.addSets?.some(({ name }) => name === LEASE)) {
        leases.push({ family: table.family, add: [leaseElement(table.family)] });
      }
      (isLive(actual) ? live : idle).push(edit);
      if (isLive(actual)) transitions.push(transitionOf(table, edit));
    }
    // This is a separate transaction, since the kernel cannot change a table's flags and hooks at
    // once.
    if (dormant.length) await this.#run(dormant.map((family) => addTable(family)));

    this.retired.clear();
    const made = await this.apply(transitions.flatMap(({ make }) => make ?? []));
    const switches = transitions.map((each) => each.switch);
    let changed = made || dormant.length > 0;
    // Each transaction is rendered while the one before it runs.
    let running: Promise<void> | undefined;
    for (const commands of stagedLoad([...switches, ...leases], idle)) {
      await running;
      running = this.#run(commands);
      // Let the write reach the worker thread before rendering blocks this thread again.
      await Promise.race([running, new Promise((resolve) => setImmediate(resolve))]);
      changed = true;
    }
    await running;
    for (const edit of [...switches, ...idle]) this.#noteRetired(edit);
    await this.#finish(transitions);
    return { changed, removed: [...live, ...idle].flatMap(({ remove = [] }) => [...remove]) };
  }

  /** Replaces the tables as a last resort. This is atomic, but loses affinity and counters. */
  async replace(ruleset: Ruleset): Promise<void> {
    this.#isKnown = true;
    try {
      await this.#run(wholeRuleset(ruleset));
      this.retired.clear();
    } catch (error) {
      // EMSGSIZE is a user namespace's limit on a transaction. Only a table without hooks can be
      // filled in stages, so the tables are deleted first, which leaves a gap in service.
      if (!(error instanceof Refusal && error.errno === Errno.EMSGSIZE)) throw error;
      await this.#run(ruleset.context.families.flatMap((family) => deleteTable(family)));
      await this.reconcile(ruleset);
    }
  }

  async deleteRetired(now = performance.now()): Promise<void> {
    const due = [...this.retired].flatMap(([part, at]) => at <= now ? part : []);
    for (const part of due) this.retired.delete(part);
    const commands = FAMILIES.flatMap((family) => {
      const names = (prefix: string): string[] =>
        due.flatMap((part) => part.startsWith(prefix) ? part.slice(prefix.length) : []);
      const [deleteSets, deleteChains] = [names(`${family} set `), names(`${family} chain `)];
      return commandsOf({ family, deleteSets, deleteChains });
    });
    if (commands.length) await this.#run(commands);
  }

  async #finish(transitions: readonly Transition[]): Promise<void> {
    for (let step = 0; transitions.some(({ later }) => later[step]); step++) {
      await sleep(IN_FLIGHT_MS);
      await this.apply(transitions.flatMap(({ later }) => later[step] ?? []));
    }
  }

  #noteRetired({ family, writeChains, addSets, retireChains, retireSets }: TableEdit): void {
    const due = performance.now() + RETIREMENT_MS;
    for (const { name } of writeChains ?? []) this.retired.delete(`${family} chain ${name}`);
    for (const { name } of addSets ?? []) this.retired.delete(`${family} set ${name}`);
    for (const name of retireChains ?? []) this.retired.set(`${family} chain ${name}`, due);
    for (const name of retireSets ?? []) this.retired.set(`${family} set ${name}`, due);
  }

  #run(commands: Transaction): Promise<void> {
    log.trace("Transaction", { commands });
    return this.dataplane.apply(commands);
  }
}
