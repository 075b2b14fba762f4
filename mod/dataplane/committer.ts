import type { ClusterState } from "../../rules/model/cluster_state.ts";
import type { NodeContext } from "../../rules/model/node_context.ts";
import { sameJson } from "../../rules/model/values.ts";
import { Ruleset } from "../../rules/nft/ruleset.ts";
import type { FrontendChange } from "../../rules/select/claims.ts";
import { NO_OVERRIDES, type Overrides } from "../../rules/select/overrides.ts";
import { NftError, type Transactions } from "../kernel/nftables/libnftables.ts";
import { log } from "../log/log.ts";
import { findFault, findMended, takesAffinity } from "./fault_finder.ts";
import { KernelWriter, type Reconciled } from "./kernel_writer.ts";

/** So many commits in a row, with the pauses between them, before a shortage counts as lasting. */
const SHORTAGES_BEFORE_SEARCH = 4;

/** What a commit did, for the work that follows it. */
export type Commit = { readonly changes: readonly FrontendChange[] } & Scope;

type Scope =
  | { readonly scope: "partial"; readonly affected: ReadonlySet<string> }
  /** It may have done more than its `changes` say. */
  | { readonly scope: "full" } & Reconciled;

/** The kernel refuses edgeproxy's rules even with no Service in them. */
export class UnsuitableKernel extends Error {}

/** Gets a state into the kernel, whatever the kernel holds and whichever Service it refuses. */
export class Committer {
  readonly writer: KernelWriter;
  /** The kernel's reason, by Service. */
  readonly leftOut = new Map<string, string>();
  ruleset?: Ruleset;
  readonly #nft: Transactions;
  readonly #refused: (message: string) => void;
  /** How far the kernel's copy may have strayed from the ruleset. */
  #doubt?: { readonly distrustRules: boolean } = { distrustRules: true };
  #affinityRefused = false;
  /** Left out so far, and to go into the next commit. */
  #readmitted: string[] = [];
  #lastRefusal?: NftError;
  #shortages = 0;

  constructor(nft: Transactions, refused: (message: string) => void) {
    this.#nft = nft;
    this.#refused = refused;
    this.writer = new KernelWriter(nft);
  }

  /** Has the next commit read the kernel, and mend what it finds. */
  doubtKernel(distrustRules: boolean): void {
    this.#doubt = { distrustRules: distrustRules || this.#doubt?.distrustRules === true };
  }

  /** Whether anything is not served as written because the kernel refused it. */
  get hasRefusals(): boolean {
    return this.#affinityRefused || this.leftOut.size > 0;
  }

  /** Asks the kernel again, by dry runs. True if the next commit has something to put back. */
  async reconsider(): Promise<boolean> {
    const ruleset = this.ruleset!;
    this.#readmitted = await findMended(this.#nft, ruleset, this.leftOut.keys());
    const affinityIsBack = this.#affinityRefused && await takesAffinity(this.#nft, ruleset);
    if (affinityIsBack) this.#affinityRefused = false;
    return affinityIsBack || this.#readmitted.length > 0;
  }

  /** Renders the state, and leaves the kernel alone. */
  assume(state: ClusterState, context: NodeContext, overrides: Overrides): Ruleset {
    state.takeChangedServices();
    return this.ruleset = new Ruleset(state, context, overrides, this.leftOut);
  }

  /** Where this throws, the kernel keeps the last good rules, and the next commit is a full one. */
  async commit(
    state: ClusterState,
    wanted: NodeContext,
    overrides = NO_OVERRIDES,
  ): Promise<Commit> {
    const context = this.#affinityRefused ? { ...wanted, affinity: false } : wanted;
    let changed: ReadonlySet<string> = state.takeChangedServices();
    if (this.#readmitted.length) changed = changed.union(new Set(this.#readmitted.splice(0)));
    for (const key of changed) this.leftOut.delete(key);

    const { ruleset } = this;
    if (ruleset?.state !== state || !sameJson(ruleset.context, context)) {
      const rebuilt = this.assume(state, context, overrides);
      return { scope: "full", changes: [], ...await this.#commitInFull(rebuilt, changed) };
    }
    const { edits, changes, affected } = ruleset.update(changed, overrides);
    if (!this.#doubt && await this.#attempt(() => this.writer.apply(edits))) {
      return { scope: "partial", changes, affected };
    }
    return { scope: "full", changes, ...await this.#commitInFull(ruleset, changed) };
  }

  async #commitInFull(ruleset: Ruleset, suspects: ReadonlySet<string>): Promise<Reconciled> {
    for (let attempt = 1;; attempt++) {
      const distrustRules = this.#takeDoubt();
      let reconciled: Reconciled | undefined;
      await this.#attempt(async () => {
        reconciled = await this.writer.reconcile(ruleset, distrustRules);
      });
      if (reconciled) return reconciled;
      // Most likely a firewall flushed the ruleset under us, and a search would find nothing.
      if (attempt === 1) continue;
      const shortage = this.#lastRefusal?.isShortage ? this.#lastRefusal : undefined;
      if (shortage && ++this.#shortages < SHORTAGES_BEFORE_SEARCH) throw shortage;

      const fault = await findFault(this.#nft, ruleset, suspects, this.leftOut);
      // Replacing the tables would need more still, and lose the affinity.
      if (!fault && shortage) throw shortage;
      if (!fault) return this.#replace(ruleset);
      if (fault.in === "base") throw new UnsuitableKernel(fault.message);
      if (fault.in === "affinity") this.#affinityRefused = true;
      else for (const [key, message] of fault.messages) this.leftOut.set(key, message);
      const context = { ...ruleset.context, affinity: !this.#affinityRefused };
      ruleset = this.assume(ruleset.state, context, ruleset.overrides);
    }
  }

  async #replace(ruleset: Ruleset): Promise<Reconciled> {
    log.warn("The kernel refuses a change but no Service in it, so the tables are replaced whole");
    this.#takeDoubt();
    try {
      await this.writer.replace(ruleset);
    } catch (error) {
      this.doubtKernel(true);
      throw error;
    }
    return { changed: true, removed: [] };
  }

  /** Before a write and not after, so that damage done meanwhile leads to another. */
  #takeDoubt(): boolean {
    const distrustRules = this.#doubt?.distrustRules ?? false;
    this.#doubt = undefined;
    return distrustRules;
  }

  /** False where the kernel refused. */
  async #attempt(write: () => Promise<void>): Promise<boolean> {
    try {
      await write();
      this.#shortages = 0;
      return true;
    } catch (error) {
      this.doubtKernel(true);
      if (!(error instanceof NftError)) throw error;
      this.#lastRefusal = error;
      this.#refused(error.message);
      return false;
    }
  }
}
