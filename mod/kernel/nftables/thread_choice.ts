const SMALL_INPUT_BYTES = 16 * 1024;
const QUICK_MS = 10;

/**
 * Waking another thread takes as long as a small transaction does. But a large one, or any that
 * waits for another program's, would stall the health checks, so those run aside.
 */
export class ThreadChoice {
  #lastWasQuick = false;

  async run<Result>(
    bytes: number,
    here: () => Result,
    aside: () => Promise<Result>,
  ): Promise<Result> {
    const start = performance.now();
    const result = this.#lastWasQuick && bytes < SMALL_INPUT_BYTES ? here() : await aside();
    this.#lastWasQuick = performance.now() - start < QUICK_MS;
    return result;
  }
}
