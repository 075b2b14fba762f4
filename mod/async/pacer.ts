import { sleep } from "./sleep.ts";

/** Work yields this often, which is well within the 50 ms between two steps of the VIP election. */
const TURN_MS = 10;

/** Long work, written as a generator that yields wherever it may be interrupted. */
export type Steps<Result = void> = Generator<undefined, Result>;

/** Lets long work share the event loop. Short work never waits. */
export class Pacer {
  #restedAt = performance.now();

  constructor(private readonly signal?: AbortSignal) {}

  /** Rejects with the signal's reason once that has aborted. */
  async run<Result>(steps: Steps<Result>): Promise<Result> {
    for (;;) {
      if (performance.now() - this.#restedAt >= TURN_MS) {
        await sleep(0);
        this.signal?.throwIfAborted();
        this.#restedAt = performance.now();
      }
      const { done, value } = steps.next();
      if (done) return value;
    }
  }
}
