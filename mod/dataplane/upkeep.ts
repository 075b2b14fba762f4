import { retryDelayMs } from "../async/mod.ts";
import { describeError, log } from "../log/mod.ts";
import type { KubeProxyMetrics } from "../metrics/kube_proxy.ts";
import { RETIREMENT_MS } from "./applied.ts";
import type { CommitLoop } from "./reconciler.ts";

/** Until what the kernel has refused is offered again. */
const FIRST_RETRIAL_MS = 5000;
const LAST_RETRIAL_MS = 300_000;

/** What a commit leaves for later: deleting unused parts, and offering refused rules again. */
export class Upkeep {
  #retirement?: ReturnType<typeof setTimeout>;
  #retrial?: ReturnType<typeof setTimeout>;
  #retrials = 0;

  constructor(private readonly agent: CommitLoop, private readonly metrics: KubeProxyMetrics) {}

  committed(): void {
    const { desired, applied } = this.agent.reconciler;
    if (applied.retired.size) {
      this.#retirement ??= setTimeout(() => this.#deleteRetired(), RETIREMENT_MS + 10);
    }
    if (!desired.hasRefusals) this.#retrials = 0;
    else if (!this.#retrial) {
      const delay = retryDelayMs(this.#retrials++, FIRST_RETRIAL_MS, LAST_RETRIAL_MS);
      this.#retrial = setTimeout(() => this.#retry(), delay);
    }
  }

  close(): void {
    clearTimeout(this.#retirement);
    clearTimeout(this.#retrial);
  }

  async #deleteRetired(): Promise<void> {
    const { agent } = this;
    await agent.betweenCommits(() => agent.reconciler.applied.deleteRetired()).catch((error) => {
      log.warn(`Cannot delete unused chains and maps, which do no harm: ${describeError(error)}`);
      this.metrics.failed("cleanupFailures");
    });
    this.#retirement = undefined;
    this.committed();
  }

  async #retry(): Promise<void> {
    const { agent } = this;
    const isFixed = await agent.betweenCommits(() =>
      agent.reconciler.desired.reconsider(agent.dataplane)
    )
      .catch((error) => log.warn(`Cannot try refused rules again: ${describeError(error)}`));
    this.#retrial = undefined;
    if (isFixed) agent.requestCommit();
    else this.committed();
  }
}
