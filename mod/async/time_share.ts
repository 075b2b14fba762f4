import { Mutex } from "./mutex.ts";
import { sleep } from "./sleep.ts";

const SHARE = 1 / 5;
/** What may be spent without a pause after a quiet spell. */
const BURST_MS = 10;
/** For the system calls around a job, which are not timed. */
const LEAST_COST_MS = 0.1;

/** Runs jobs in turn, and pauses so that they get a fifth of the time however many there are. */
export class TimeShare {
  readonly #turns = new Mutex();
  #paidUpAt = -Infinity;

  run<T>(job: () => T | Promise<T>): Promise<T> {
    return this.#turns.run(async () => {
      const pauseMs = this.#paidUpAt - performance.now();
      if (pauseMs > 0) await sleep(pauseMs);
      const start = performance.now();
      try {
        return await job();
      } finally {
        const costMs = Math.max(performance.now() - start, LEAST_COST_MS);
        this.#paidUpAt = Math.max(this.#paidUpAt, start - BURST_MS / SHARE) + costMs / SHARE;
      }
    });
  }
}
