const BUSY_MS = 1000;
const IDLE_MS = 300_000;

/** Ticks each second while the agent is busy, and every five minutes while it is idle. */
export class Ticker {
  #timer?: ReturnType<typeof setTimeout>;
  #isSlow = false;

  /** `tick` returns whether the agent is idle. */
  constructor(private readonly tick: () => boolean) {}

  start(): void {
    this.#plan(false);
  }

  /** Makes sure that the next tick comes within a second. */
  wake(): void {
    if (this.#isSlow) this.#plan(false);
  }

  stop(): void {
    clearTimeout(this.#timer);
    this.#isSlow = false;
  }

  #plan(isSlow: boolean): void {
    this.stop();
    this.#isSlow = isSlow;
    this.#timer = setTimeout(() => this.#plan(this.tick()), isSlow ? IDLE_MS : BUSY_MS);
  }
}
