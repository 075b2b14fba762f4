import { FAMILIES, type Family } from "../../rules/model/mod.ts";
import { addTable, commandsOf, deleteTable } from "../../rules/nft/edit.ts";
import type { Element, Ruleset, TableEdit } from "../../rules/nft/mod.ts";
import { LEASE } from "../../rules/nft/names.ts";
import { leaseElement } from "../../rules/nft/precedence.ts";
import { isLive, isWhole, reconcile, wholeRuleset } from "../../rules/nft/reconcile.ts";
import { stagedLoad } from "../../rules/nft/staged_load.ts";
import { type Transition, transitionOf } from "../../rules/nft/transition.ts";
import { sleep } from "../async/mod.ts";
import { Errno } from "../linux/libc.ts";
import { Refusal } from "../linux/nftables/refusal.ts";
import { log } from "../log/mod.ts";
import type { Dataplane, Transaction } from "./dataplane.ts";

/** Kernels before 6.2 let go of a chain's references some time after the commit. */
export const RETIREMENT_MS = 1000;
/** A packet is in the rules for microseconds, unless a hypervisor takes its CPU away. */
const IN_FLIGHT_MS = 20;

export interface Reconciled {
  /** Whether the kernel had to be changed. */
  readonly changed: boolean;
  /** The elements that the kernel held and should not have. */
  readonly removed: readonly Element[];
}

/** What the kernel has been given, and how far that can be trusted. Call one method at a time. */
export class Applied {
  /** When each chain or set that nothing uses any more may go, by `family kind name`. */
  readonly retired = new Map<string, number>();
  #isKnown = false;

  constructor(private readonly dataplane: Dataplane) {}

  /** False while the kernel may hold something else. */
  get isKnown(): boolean {
    return this.#isKnown;
  }

  /** Has the next commit read the kernel, and fix what it finds. */
  invalidate(): void {
    this.#isKnown = false;
  }

  /** Whether the kernel has all of the ruleset's parts, as the last run may have left them. */
  holds({ tables }: Ruleset): boolean {
    return tables.every((table) => isWhole(table, this.dataplane.read(table.family)));
  }

  /** One transaction, or none. */
  async apply(edits: readonly TableEdit[]): Promise<boolean> {
    const commands = edits.flatMap(commandsOf);
    if (commands.length) await this.#run(commands);
    for (const edit of edits) this.#noteRetired(edit);
    return commands.length > 0;
  }

  /** From what the kernel was last given, losing no packet. False if there was nothing to send. */
  async change(edits: readonly TableEdit[], ruleset: Ruleset): Promise<boolean> {
    const transitions = edits.map((edit) => transitionOf(ruleset.table(edit.family)!, edit));
    const made = await this.apply(transitions.flatMap(({ make }) => make ?? []));
    const switched = await this.apply(transitions.map((each) => each.switch));
    await this.#finish(transitions);
    return made || switched;
  }

  /** From whatever the kernel holds. All that packets can see changes in one transaction. */
  async reconcile(ruleset: Ruleset): Promise<Reconciled> {
    // Before the write and not after, so that damage done meanwhile leads to another.
    this.#isKnown = true;
    const [live, idle]: TableEdit[][] = [[], []];
    const transitions: Transition[] = [];
    const dormant: Family[] = [];
    const leases: TableEdit[] = [];
    for (const table of ruleset.tables) {
      const held = this.dataplane.read(table.family);
      if (held?.dormant) dormant.push(table.family);
      const edit = reconcile(table, held);
      // With the rules that ask for it, or kube-proxy's leftovers would win for a moment.
      if (edit.addSets?.some(({ name }) => name === LEASE)) {
        leases.push({ family: table.family, add: [leaseElement(table.family)] });
      }
      (isLive(held) ? live : idle).push(edit);
      if (isLive(held)) transitions.push(transitionOf(table, edit));
    }
    // By itself, since the kernel will not change a table's flags and its hooks together.
    if (dormant.length) await this.#run(dormant.map(addTable));

    this.retired.clear();
    const made = await this.apply(transitions.flatMap(({ make }) => make ?? []));
    const switches = transitions.map((each) => each.switch);
    let changed = made || dormant.length > 0;
    // Each transaction is rendered while the one before it runs.
    let running: Promise<void> | undefined;
    for (const commands of stagedLoad([...switches, ...leases], idle)) {
      await running;
      running = this.#run(commands);
      // Lets the write reach the worker thread before rendering takes this one again.
      await Promise.race([running, new Promise((resolve) => setImmediate(resolve))]);
      changed = true;
    }
    await running;
    for (const edit of [...switches, ...idle]) this.#noteRetired(edit);
    await this.#finish(transitions);
    return { changed, removed: [...live, ...idle].flatMap(({ remove = [] }) => [...remove]) };
  }

  /** The last resort: still one transaction, but affinity and counters are lost. */
  async replace(ruleset: Ruleset): Promise<void> {
    this.#isKnown = true;
    try {
      await this.#run(wholeRuleset(ruleset));
      this.retired.clear();
    } catch (error) {
      // A user namespace's limit. Only an unhooked table can be filled in pieces, so there is a gap.
      if (!(error instanceof Refusal && error.errno === Errno.EMSGSIZE)) throw error;
      await this.#run(ruleset.context.families.flatMap(deleteTable));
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
