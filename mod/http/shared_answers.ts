import { atMost, restAfter, TimeShare } from "../async/mod.ts";

/** An answer that takes longer than this without working is waiting, and holds up no other. */
const LONGEST_TURN_MS = 20;

/**
 * Costly answers, each worked out once for all who wait for it. None is kept: the work always
 * starts after the question came.
 */
export class SharedAnswers<Answer> {
  readonly #time = new TimeShare();
  /** Has each question that is being answered or rested from, and who waits to ask it again. */
  readonly #next = new Map<string, PromiseWithResolvers<Answer> | undefined>();

  constructor(private readonly workOut: (question: string) => Answer | Promise<Answer>) {}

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
        resolve(Promise.try(this.workOut, question));
        return atMost(LONGEST_TURN_MS, settled);
      });
      await settled;
      // It may have gone on after its turn, or have kept commits waiting as `diff` does.
      await restAfter(start);
    }
    this.#next.delete(question);
  }
}
