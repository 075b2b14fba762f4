/** Makes one commit: an incremental one if it can, and otherwise a full one. */
import type { AppliedChange } from "../../rules/model/mod.ts";
import type { Ruleset } from "../../rules/nft/mod.ts";
import type { FrontendChange } from "../../rules/select/mod.ts";
import { Refusal } from "../linux/nftables/refusal.ts";
import { log } from "../log/mod.ts";
import { Applied, type Reconciled } from "./applied.ts";
import type { Dataplane } from "./dataplane.ts";
import { Desired, type Inputs } from "./desired.ts";
import { findFault } from "./fault_finder.ts";

/** A shortage such as ENOMEM must fail this many commits in a row before a Service is blamed. */
const SHORTAGES_BEFORE_BLAME = 4;

/** What a commit did, for the work that follows it. */
export type Commit =
  & { readonly changes: readonly FrontendChange[] }
  & (
    | {
      readonly scope: "partial";
      readonly affected: ReadonlySet<string>;
      readonly changed: boolean;
    }
    /** A full commit may have changed more than its `changes` list. */
    | { readonly scope: "full" } & Reconciled
  );

interface Synced {
  readonly seconds: number;
  /** The commit undid another program's change. */
  readonly isRepair: boolean;
  /** The cluster has listed its Nodes, so ours should be among them. */
  readonly expectsNode: boolean;
  /** The source's changes since the last commit. Absent while the state is not from the source. */
  readonly confirmed?: readonly AppliedChange[];
}

/** Reports that the kernel has the rules, after a commit or `adopted` from the previous agent. */
export type Committed =
  & { readonly ruleset: Ruleset }
  & (Commit & Synced | { readonly scope: "adopted"; readonly changes: readonly never[] });

/** Whether the commit sent nothing to the kernel, as no change affected this node's rules. */
export function isEmpty({ scope, changed }: Commit): boolean {
  return scope === "partial" && !changed;
}

/** The kernel refuses edgeproxy's rules even with no Service in them. */
export class UnsuitableKernel extends Error {}

/** Applies the desired rules, recovering from damaged tables and from refused Services. */
export class Reconciler {
  readonly desired = new Desired();
  readonly applied: Applied;
  #shortages = 0;

  constructor(
    private readonly dataplane: Dataplane,
    private readonly refused: (message: string) => void,
  ) {
    this.applied = new Applied(dataplane);
  }

  /** If this throws, the kernel keeps the last good rules, and the next commit is a full one. */
  async commit(inputs: Inputs): Promise<Commit> {
    const update = this.desired.update(inputs);
    if (update && this.applied.isKnown) {
      const { edits, changes, affected } = update;
      const outcome = await this.#attempt(() => this.applied.change(edits, this.desired.ruleset!));
      if (!(outcome instanceof Refusal)) {
        return { scope: "partial", changes, affected, changed: outcome };
      }
    }
    return { scope: "full", changes: update?.changes ?? [], ...await this.#commitInFull() };
  }

  async #commitInFull(): Promise<Reconciled> {
    for (let attempt = 1;; attempt++) {
      const ruleset = this.desired.ruleset!;
      const outcome = await this.#attempt(() => this.applied.reconcile(ruleset));
      if (!(outcome instanceof Refusal)) return outcome;
      // Retry once. Most likely a firewall flushed the ruleset meanwhile, and no Service is at
      // fault.
      if (attempt === 1) continue;
      if (outcome.isShortage && ++this.#shortages < SHORTAGES_BEFORE_BLAME) throw outcome;

      const fault = await findFault(this.dataplane, ruleset, outcome);
      // Replacing the tables would need even more memory, and would lose the affinity entries.
      if (!fault && outcome.isShortage) throw outcome;
      if (!fault) return this.#replace(ruleset);
      if (fault.in === "base") throw new UnsuitableKernel(fault.message);
      this.desired.leaveOut(fault);
    }
  }

  async #replace(ruleset: Ruleset): Promise<Reconciled> {
    log.warn(
      "The kernel refuses a change and no Service is at fault, so the tables are replaced whole",
    );
    await this.applied.replace(ruleset).catch((error) => {
      this.applied.invalidate();
      throw error;
    });
    return { changed: true, removed: [] };
  }

  async #attempt<Result>(write: () => Promise<Result>): Promise<Result | Refusal> {
    try {
      const result = await write();
      this.#shortages = 0;
      return result;
    } catch (error) {
      this.applied.invalidate();
      if (!(error instanceof Refusal)) throw error;
      this.refused(error.message);
      return error;
    }
  }
}

/** The agent's loop, as seen by work that must take turns with the commits. */
export interface CommitLoop {
  readonly dataplane: Dataplane;
  readonly reconciler: Reconciler;
  /** Runs `job` while no commit is under way. */
  betweenCommits<T>(job: () => T | Promise<T>): Promise<T>;
  requestCommit(): void;
  /** Asks for a commit that reads the kernel's tables and corrects what differs. */
  requestRepair(): void;
}
