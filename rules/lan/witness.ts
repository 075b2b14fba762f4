import { hasPassed, OVERDUE_MS } from "./timing.ts";

const ROUND_MS = 2000;
/** It must outlast the contest that follows the return to the LAN. */
const DOUBT_MS = 2 * ROUND_MS;

/**
 * Whether this node is cut off although its link is up, as behind a switch port that does not
 * forward yet. Then it takes every address, and must be the one to yield when it is back.
 */
export class Witness {
  #heardAt = -Infinity;
  #askedAt = -Infinity;
  #isWaiting = false;
  #unansweredAt = -Infinity;

  heard(now: number): void {
    [this.#heardAt, this.#isWaiting] = [now, false];
  }

  isCutOff(now: number): boolean {
    return now - this.#unansweredAt < DOUBT_MS;
  }

  /** Whether to ask some neighbours for a sign of life now. */
  step(now: number, need: "urgent" | "steady" | "none"): boolean {
    if (this.#isWaiting && hasPassed(OVERDUE_MS, this.#askedAt, now)) {
      [this.#unansweredAt, this.#isWaiting] = [now, false];
    }
    const [quietMs, gapMs] = need === "urgent" ? [OVERDUE_MS, ROUND_MS / 2] : [ROUND_MS, ROUND_MS];
    const isDue = need !== "none" && hasPassed(quietMs, this.#heardAt, now) &&
      hasPassed(gapMs, this.#askedAt, now);
    if (isDue) [this.#askedAt, this.#isWaiting] = [now, true];
    return isDue;
  }
}
