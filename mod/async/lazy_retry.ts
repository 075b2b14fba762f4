import { retryDelayMs } from "./sleep.ts";

const FIRST_MS = 2000;
const LONGEST_MS = 1_800_000;
/** This many retries run on time. Later ones wait for other work. */
const PROMPT_RETRIES = 2;

/**
 * Retries what may never succeed, at almost no cost to an idle agent. After the first few, a retry
 * that is due waits until the agent has other work, or else for half an hour.
 */
export class LazyRetry {
  #failures = 0;
  #dueAt = Infinity;
  #timer?: ReturnType<typeof setTimeout>;

  constructor(private readonly retry: () => void) {}

  /** Schedules a retry, unless one is scheduled already. */
  failed(): void {
    if (this.#timer !== undefined) return;
    const delayMs = retryDelayMs(this.#failures, FIRST_MS, LONGEST_MS);
    this.#dueAt = performance.now() + delayMs;
    const waitMs = this.#failures++ < PROMPT_RETRIES ? delayMs : LONGEST_MS;
    this.#timer = setTimeout(() => this.#run(), waitMs);
  }

  /** Call when the agent is awake for other work. It runs the retry if that is due. */
  wake(): void {
    if (performance.now() >= this.#dueAt) this.#run();
  }

  /** Cancels the scheduled retry. The next failure counts as the first. */
  reset(): void {
    this.#cancel();
    this.#failures = 0;
  }

  #run(): void {
    this.#cancel();
    this.retry();
  }

  #cancel(): void {
    clearTimeout(this.#timer);
    [this.#timer, this.#dueAt] = [undefined, Infinity];
  }
}
