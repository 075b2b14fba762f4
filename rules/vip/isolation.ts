import { hasPassed, OVERDUE_MS } from "./timing.ts";

/** So long the link may be quiet before a holder asks. */
const QUIET_MS = 2000;
const RETRY_MS = 1000;
/** It must outlast the contest that follows the return to the LAN. */
const DOUBT_MS = 1000;

/**
 * Whether this node is cut off although its link is up, as behind a switch port that does not
 * forward yet. Then it takes every address, and must be the one to yield when it is back.
 */
export class Witness {
  #heardAt = -Infinity;
  #askedAt = -Infinity;
  #state: "heard" | "asked" | "unanswered" = "heard";
  #backAt = -Infinity;

  heard(now: number): void {
    if (this.#state === "unanswered") this.#backAt = now;
    [this.#heardAt, this.#state] = [now, "heard"];
  }

  isCutOff(now: number): boolean {
    return this.#state === "unanswered" || now - this.#backAt < DOUBT_MS;
  }

  /** Whether to ask some neighbours for a sign of life now. */
  step(now: number, need: "urgent" | "steady" | "none"): boolean {
    if (this.#state === "asked" && hasPassed(OVERDUE_MS, this.#askedAt, now)) {
      this.#state = "unanswered";
    }
    const quietMs = need === "urgent" ? OVERDUE_MS : QUIET_MS;
    const isDue = need !== "none" && hasPassed(quietMs, this.#heardAt, now) &&
      (this.#state === "heard" || hasPassed(RETRY_MS, this.#askedAt, now));
    if (isDue) this.#askedAt = now;
    if (isDue && this.#state === "heard") this.#state = "asked";
    return isDue;
  }
}
