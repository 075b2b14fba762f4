import type { Family } from "../../rules/model/objects.ts";
import { addTable, commandsOf, deleteTable, type TableEdit } from "../../rules/nft/edit.ts";
import type { Command } from "../../rules/nft/json.ts";
import type { Element } from "../../rules/nft/parts.ts";
import { isLive, reconcile, wholeRuleset } from "../../rules/nft/reconcile.ts";
import type { Ruleset } from "../../rules/nft/ruleset.ts";
import { stagedLoad } from "../../rules/nft/staged_load.ts";
import { readTable } from "../kernel/nftables/dump.ts";
import { NftError, type Transactions } from "../kernel/nftables/libnftables.ts";
import { log } from "../log/log.ts";
import { RetiredParts } from "./retired_parts.ts";

export interface Reconciled {
  /** Whether the kernel had to be changed. */
  readonly changed: boolean;
  /** The elements that the kernel held and should not have. */
  readonly removed: readonly Element[];
}

/** Turns edits into transactions. Call one method at a time. */
export class KernelWriter {
  readonly retired = new RetiredParts();
  readonly #nft: Transactions;

  constructor(nft: Transactions) {
    this.#nft = nft;
  }

  /** One transaction, which takes it that the kernel holds what it was last given. */
  async apply(edits: readonly TableEdit[]): Promise<void> {
    const commands = edits.flatMap(commandsOf);
    if (!commands.length) return;
    await this.#run(commands);
    for (const edit of edits) this.retired.note(edit);
  }

  /** From whatever the kernel holds. All that packets can see changes in one transaction. */
  async reconcile(ruleset: Ruleset, distrustRules: boolean): Promise<Reconciled> {
    const [live, idle]: TableEdit[][] = [[], []];
    const dormant: Family[] = [];
    for (const table of ruleset.tables) {
      const held = readTable(table.family);
      if (held?.dormant) dormant.push(table.family);
      (isLive(held) ? live : idle).push(reconcile(table, held, distrustRules));
    }
    // By itself, since the kernel will not change a table's flags and its hooks together.
    if (dormant.length) await this.#run(dormant.map(addTable));

    let changed = dormant.length > 0;
    // Each transaction is rendered while the one before it runs.
    let running: Promise<void> | undefined;
    for (const commands of stagedLoad(live, idle)) {
      await running;
      running = this.#run(commands);
      changed = true;
    }
    await running;
    this.retired.clear();
    const edits = [...live, ...idle];
    for (const edit of edits) this.retired.note(edit);
    return { changed, removed: edits.flatMap(({ remove = [] }) => [...remove]) };
  }

  /** The last resort: still one transaction, but affinity and counters are lost. */
  async replace(ruleset: Ruleset): Promise<void> {
    try {
      await this.#run(wholeRuleset(ruleset));
      this.retired.clear();
    } catch (error) {
      // A user namespace's limit. Only an unhooked table can be filled in pieces, so there is a gap.
      if (!(error instanceof NftError && error.message.includes("too long"))) throw error;
      await this.#run(ruleset.context.families.flatMap(deleteTable));
      await this.reconcile(ruleset, true);
    }
  }

  async deleteRetired(now = performance.now()): Promise<void> {
    const commands = this.retired.takeDue(now).flatMap(commandsOf);
    if (commands.length) await this.#run(commands);
  }

  #run(commands: readonly Command[]): Promise<void> {
    log.trace("Transaction", { commands });
    return this.#nft.run(commands);
  }
}
