/**
 * What a resumed watch replays. Each step of that history was true once, and may have had no
 * endpoint, so only its outcome is passed on. A watch does not mark where history ends; a short
 * one that brings nothing proves it, and so does an event from after the reconnection.
 */
import type { ObjectChange } from "../../../rules/model/mod.ts";

export const CATCH_UP_WATCH_SECONDS = 1;
/** A busy collection never has a quiet watch, so where versions tell nothing these end it. */
const MOST_WATCHES = { withHorizon: 60, without: 2 };

export class Backlog {
  readonly changes = new Map<string, ObjectChange>();
  /** The cluster's version at the reconnection. */
  #horizon?: number;
  #watches = 0;
  #isQuiet = true;

  reconnected(horizon?: number): void {
    this.#horizon = horizon;
    this.#watches = 0;
  }

  /** Takes an event or a bookmark. Returns whether the history is whole. */
  take(version: string | undefined, change?: ObjectChange): boolean {
    if (change) {
      this.changes.set(change.key, change);
      this.#isQuiet = false;
    }
    return Number(version) >= (this.#horizon || Infinity);
  }

  /** The server has ended a watch. Returns whether the history is whole. */
  watchEnded(): boolean {
    const wasQuiet = this.#isQuiet;
    this.#isQuiet = true;
    return wasQuiet || ++this.#watches >= MOST_WATCHES[this.#horizon ? "withHorizon" : "without"];
  }
}
