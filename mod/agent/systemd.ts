import type { CommitLoop } from "../dataplane/reconciler.ts";
import type { AgentContext } from "../feature/feature.ts";
import type { Observer } from "../feature/observer.ts";
import type { AgentView } from "../feature/view.ts";
import { SystemdNotifier } from "../linux/sd_notify.ts";

/** Reports readiness, reloads and a status line to systemd, and feeds its watchdog. */
export class SystemdReporter implements Observer {
  readonly #notifier = new SystemdNotifier();
  readonly #watchdog?: ReturnType<typeof setInterval>;
  #isReady = false;

  constructor(
    private readonly agent: Pick<AgentContext, "view"> & Pick<CommitLoop, "betweenCommits">,
  ) {
    this.tick();
    const { watchdogIntervalMs } = this.#notifier;
    // The ping queues behind the commits, so that a hung commit stops it and systemd restarts us.
    const ping = (): unknown => agent.betweenCommits(() => void this.#notifier.watchdog());
    if (watchdogIntervalMs) this.#watchdog = setInterval(ping, watchdogIntervalMs);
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
  const error = source?.error ? `: ${source.error}` : "";
  if (commits.error) return `Cannot commit: ${commits.error}`;
  if (basis === "none") return `Waiting for ${where}${error}`;
  const count = ruleset?.state.services.size;
  const serving = `Serving ${count} Service${count === 1 ? "" : "s"}`;
  if (basis !== "source") return `${serving} from saved state; waiting for ${where}${error}`;
  return `${serving}${source?.connected ? " from" : "; cut off from"} ${where}${error}`;
}
