import type { CommitLoop } from "../dataplane/reconciler.ts";
import type { AgentContext } from "../feature/feature.ts";
import type { Observer } from "../feature/observer.ts";
import type { AgentView } from "../feature/view.ts";
import { SystemdNotifier } from "../linux/sd_notify.ts";

/** Tells systemd how the agent is. */
export class SystemdReporter implements Observer {
  readonly #notifier = new SystemdNotifier();
  readonly #watchdog?: ReturnType<typeof setInterval>;
  #isReady = false;

  constructor(
    private readonly agent: Pick<AgentContext, "view"> & Pick<CommitLoop, "betweenCommits">,
  ) {
    this.tick();
    const { watchdogIntervalMs } = this.#notifier;
    // It takes its turn among the commits, so one that hangs silences it.
    const reassure = (): unknown => agent.betweenCommits(() => void this.#notifier.watchdog());
    if (watchdogIntervalMs) this.#watchdog = setInterval(reassure, watchdogIntervalMs);
  }

  committed(): void {
    if (!this.#isReady) this.#ready();
  }

  tick(): void {
    this.#notifier.status(statusLine(this.agent.view()));
  }

  async reloading(done: Promise<void>): Promise<void> {
    if (this.#isReady) this.#notifier.reloading();
    await done;
    if (this.#isReady) this.agent.betweenCommits(() => this.#ready());
  }

  close(): Promise<void> {
    clearInterval(this.#watchdog);
    return this.#notifier.stopping();
  }

  #ready(): void {
    this.#isReady = true;
    this.tick();
    this.#notifier.ready();
  }
}

function statusLine({ basis, ruleset, source, commits }: AgentView): string {
  const where = source?.location ?? "the cluster";
  const trouble = source?.error ? `: ${source.error}` : "";
  if (commits.error) return `Cannot commit: ${commits.error}`;
  if (basis === "none") return `Waiting for ${where}${trouble}`;
  const count = ruleset?.state.services.size;
  const serving = `Serving ${count} Service${count === 1 ? "" : "s"}`;
  if (basis !== "source") return `${serving} from saved state; waiting for ${where}${trouble}`;
  return `${serving}${source?.connected ? " from" : "; cut off from"} ${where}${trouble}`;
}
