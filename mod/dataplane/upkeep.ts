import { retryDelayMs } from "../async/mod.ts";
import { describeError, log } from "../log/mod.ts";
import type { KubeProxyMetrics } from "../metrics/kube_proxy.ts";
import { RETIREMENT_MS } from "./applied.ts";
import type { CommitLoop } from "./reconciler.ts";

/** The first and the longest delay before refused rules are tried again. */
const FIRST_RETRY_MS = 5000;
const LONGEST_RETRY_MS = 300_000;

/** Does a commit's deferred work: deletes unused chains and sets, and retries refused rules. */
export class Upkeep {
  #deletionTimer?: ReturnType<typeof setTimeout>;
  #retryTimer?: ReturnType<typeof setTimeout>;
  #retries = 0;

  constructor(private readonly agent: CommitLoop, private readonly metrics: KubeProxyMetrics) {}

  committed(): void {
    const { desired, applied } = this.agent.reconciler;
    if (applied.retired.size) {
      this.#deletionTimer ??= setTimeout(() => this.#deleteRetired(), RETIREMENT_MS + 10);
    }
    if (!desired.hasRefusals) this.#retries = 0;
    else if (!this.#retryTimer) {
      const delay = retryDelayMs(this.#retries++, FIRST_RETRY_MS, LONGEST_RETRY_MS);
      this.#retryTimer = setTimeout(() => this.#retry(), delay);
    }
  }

  close(): void {
    clearTimeout(this.#deletionTimer);
    clearTimeout(this.#retryTimer);
  }

  async #deleteRetired(): Promise<void> {
    const { agent } = this;
    await agent.betweenCommits(() => agent.reconciler.applied.deleteRetired()).catch((error) => {
      log.warn(`Cannot delete unused chains and maps, which do no harm: ${describeError(error)}`);
      this.metrics.failed("cleanupFailures");
    });
    this.#deletionTimer = undefined;
    this.committed();
  }

  async #retry(): Promise<void> {
    const { agent } = this;
    const isFixed = await agent.betweenCommits(() =>
      agent.reconciler.desired.reconsider(agent.dataplane)
    )
      .catch((error) => log.warn(`Cannot try refused rules again: ${describeError(error)}`));
    this.#retryTimer = undefined;
    if (isFixed) agent.requestCommit();
    else this.committed();
  }
}
