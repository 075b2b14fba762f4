const BUSY_MS = 1000;
const CALM_MS = 300_000;

/** Ticks each second while something is going on, and otherwise hardly wakes the process. */
export class Ticker {
  #timer?: ReturnType<typeof setTimeout>;
  #isSlow = false;

  /** `tick` returns whether all is calm. */
  constructor(private readonly tick: () => boolean) {}

  start(): void {
    this.#plan(false);
  }

  /** Has the next tick come within a second. */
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
    this.#timer = setTimeout(() => this.#plan(this.tick()), isSlow ? CALM_MS : BUSY_MS);
  }
}
