import { atMost, restAfter, TimeShare } from "../async/mod.ts";

/** An answer still pending after this long is waiting for I/O, so the next one may start. */
const LONGEST_TURN_MS = 20;

/**
 * Computes a costly answer once for all the clients that are waiting for it. Nothing is cached: the
 * work always starts after the request arrived, so no client gets a stale answer.
 */
export class SharedAnswers<Answer> {
  readonly #time = new TimeShare();
  /**
   * Has an entry for each question that is being answered, or is in the pause after its answer. The
   * value is the promise for the clients that have asked since that work began.
   */
  readonly #next = new Map<string, PromiseWithResolvers<Answer> | undefined>();

  constructor(private readonly compute: (question: string) => Answer | Promise<Answer>) {}

  ask(question: string): Promise<Answer> {
    const isUnderWay = this.#next.has(question);
    const next = this.#next.get(question) ?? Promise.withResolvers();
    this.#next.set(question, next);
    if (!isUnderWay) this.#answerAll(question);
    return next.promise;
  }

  async #answerAll(question: string): Promise<void> {
    for (let askers; (askers = this.#next.get(question));) {
      const { promise, resolve } = askers;
      const settled = promise.catch(() => {});
      let start = 0;
      await this.#time.run(() => {
        this.#next.set(question, undefined);
        start = performance.now();
        resolve(Promise.try(this.compute, question));
        return atMost(LONGEST_TURN_MS, settled);
      });
      await settled;
      // Pause for the whole time taken. The work may have continued after its turn, or have delayed
      // commits, as `diff` does.
      await restAfter(start);
    }
    this.#next.delete(question);
  }
}
