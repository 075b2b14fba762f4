/**
 * What a resumed watch replays. Each step of that history was true once, and may have had no
 * endpoint, so only its outcome is passed on. A watch does not mark where history ends; a short
 * one that brings nothing proves it, and so does an event from after the reconnection.
 */
import type { ObjectChange } from "../../../rules/model/mod.ts";
import { sleep } from "../../async/mod.ts";
import type { Connection } from "../connection.ts";

export const CATCH_UP_WATCH_SECONDS = 1;
const OVERDUE_MS = 2000;
/** A busy collection never has a quiet watch, so where versions tell nothing these end it. */
const MOST_WATCHES = { withHorizon: 60, without: 2 };

export class Backlog {
  readonly changes = new Map<string, ObjectChange>();
  /** The cluster's version at the reconnection. */
  #horizon?: number;
  #watches = 0;
  #isQuiet = true;
  #events = 0;

  reconnected(horizon?: number): void {
    this.#horizon = horizon;
    this.#watches = 0;
  }

  /** Takes an event or a bookmark. Returns whether the history is whole. */
  take(version: string | undefined, change?: ObjectChange): boolean {
    this.#events++;
    if (change) {
      this.changes.set(change.key, change);
      this.#isQuiet = false;
    }
    return Number(version) >= (this.#horizon || Infinity);
  }

  /**
   * For a server that does not end a watch when asked to: a watch that stays silent while another
   * request is answered has nothing more. Resolves to false if it has ended first.
   */
  async outwait(connection: Connection, patienceMs: number, ended: AbortSignal): Promise<boolean> {
    let seen: number | undefined;
    while (seen !== this.#events && !ended.aborted) {
      seen = this.#events;
      await sleep(OVERDUE_MS + connection.liveness.slackMs, ended);
      if (!ended.aborted) await connection.greet(patienceMs);
    }
    return !ended.aborted;
  }

  /** Returns whether the history is whole. A watch that ended at once has proven nothing. */
  watchEnded(lasted: boolean): boolean {
    const wasQuiet = this.#isQuiet && lasted;
    this.#isQuiet = true;
    return wasQuiet || ++this.#watches >= MOST_WATCHES[this.#horizon ? "withHorizon" : "without"];
  }
}
