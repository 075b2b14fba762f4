import type { AgentView, Inspectable } from "../inspect/view.ts";
import { SystemdNotifier } from "../serve/systemd.ts";

const TICK_MS = 1000;

/** The agent's pulse, and what it tells systemd. */
export class Supervision {
  readonly #agent: Inspectable;
  readonly #notifier = new SystemdNotifier();
  readonly #timers: ReturnType<typeof setInterval>[] = [];
  #isReady = false;

  constructor(agent: Inspectable) {
    this.#agent = agent;
  }

  start(eachSecond: () => void): void {
    this.#showStatus();
    this.#timers.push(setInterval(() => {
      eachSecond();
      this.#showStatus();
    }, TICK_MS));
    const { watchdogIntervalMs } = this.#notifier;
    if (!watchdogIntervalMs) return;
    // It takes its turn among the commits, so one that hangs silences it.
    const feedWatchdog = (): unknown =>
      this.#agent.betweenCommits(() => void this.#notifier.watchdog());
    this.#timers.push(setInterval(feedWatchdog, watchdogIntervalMs));
  }

  ready(): void {
    this.#isReady = true;
    this.#showStatus();
    this.#notifier.ready();
  }

  async reload(action: () => Promise<void>): Promise<void> {
    if (this.#isReady) this.#notifier.reloading();
    await action();
    if (this.#isReady) this.#agent.betweenCommits(() => this.ready());
  }

  stop(): Promise<void> {
    for (const timer of this.#timers) clearInterval(timer);
    return this.#notifier.stopping();
  }

  #showStatus(): void {
    this.#notifier.status(statusLine(this.#agent.view()));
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
