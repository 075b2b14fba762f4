import { FIELD_SEPARATOR } from "../../rules/frontends.ts";
import type { Family, Protocol } from "../../rules/model.ts";
import type { Ruleset } from "../../rules/ruleset.ts";
import { isStale, mayStrandFlows } from "../../rules/stale_flows.ts";
import { Conntrack } from "../kernel/conntrack.ts";
import { log } from "../log/log.ts";
import { describeError } from "../log/operator_error.ts";
import type { Metrics } from "../serve/metrics.ts";
import type { Commit } from "./committer.ts";
import { restAfter } from "./rest.ts";

const RETRY_MS = 5000;

/** Deletes stale flows after each commit that may have left some, beside the commits that follow. */
export class FlowSweeper {
  readonly #metrics: Metrics;
  readonly #due = new Map<Family, Set<Protocol>>();
  /** UDP frontends that have gone. */
  #formerIds = new Set<string>();
  #ruleset?: Ruleset;
  #conntrack?: Conntrack;
  #isSweeping = false;
  #lastError?: string;

  constructor(metrics: Metrics) {
    this.#metrics = metrics;
  }

  after(commit: Commit, ruleset: Ruleset): void {
    this.#ruleset = ruleset;
    for (const { before, after } of commit.changes.filter(mayStrandFlows)) {
      this.#plan((after ?? before)!.family, "udp");
      if (!after) this.#formerIds.add(before!.id);
    }
    if (commit.scope === "full") {
      // The kernel's leftovers are all that is known of Services deleted while we were away.
      const udp = `udp${FIELD_SEPARATOR}`;
      for (const { key } of commit.removed) if (key.includes(udp)) this.#formerIds.add(key);
      for (const family of ruleset.context.families) this.#plan(family, "udp", "tcp", "sctp");
    }
    if (this.#due.size && !this.#isSweeping) this.#sweepAll();
  }

  #plan(family: Family, ...protocols: Protocol[]): void {
    this.#due.set(family, new Set([...this.#due.get(family) ?? [], ...protocols]));
  }

  async #sweepAll(): Promise<void> {
    this.#isSweeping = true;
    while (this.#due.size) {
      const [due, formerIds] = [[...this.#due], this.#formerIds];
      this.#due.clear();
      this.#formerIds = new Set();
      const start = performance.now();
      try {
        for (const [family, protocols] of due) await this.#sweep(family, protocols, formerIds);
        this.#lastError = undefined;
        await restAfter(start);
      } catch (error) {
        this.#failed(describeError(error));
        for (const [family, protocols] of due) this.#plan(family, ...protocols);
        // Bounded, for a kernel on which no sweep will ever work.
        this.#formerIds = new Set([...formerIds, ...this.#formerIds].slice(-10_000));
        await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
      }
    }
    this.#isSweeping = false;
  }

  async #sweep(family: Family, protocols: Set<Protocol>, formerIds: Set<string>): Promise<void> {
    const conntrack = this.#conntrack ??= new Conntrack();
    const start = performance.now();
    let deleted = 0;
    for (const protocol of protocols) {
      deleted += await conntrack
        .deleteFlows(family, protocol, (flow) => isStale(flow, this.#ruleset!, formerIds));
    }
    this.#metrics.sweptFlows(family, (performance.now() - start) / 1000, deleted);
    if (deleted) log.debug("Deleted stale flows", { family, deleted });
  }

  #failed(error: string): void {
    // Its socket may hold the rest of a dump.
    this.#conntrack?.[Symbol.dispose]();
    this.#conntrack = undefined;
    if (error === this.#lastError) return;
    this.#lastError = error;
    log.warn(
      `Cannot delete stale flows, so UDP clients may stay with a dead endpoint: ${error}. ` +
        "Load the nf_conntrack_netlink module, as `edgeproxy setup` does",
    );
  }
}
