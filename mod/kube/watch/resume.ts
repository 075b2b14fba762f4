/** What a reflector needs in order to resume safely after it has been disconnected. */
import type { ObjectChange } from "../../../rules/model/mod.ts";
import { sleep } from "../../async/mod.ts";
import type { Connection } from "../connection.ts";
import type { Timing } from "../timing.ts";

export const CATCH_UP_WATCH_SECONDS = 1;
const OVERDUE_MS = 2000;
/**
 * The most catch-up watches to make, since a busy collection never has an empty one. The limit is
 * low when the cluster's resourceVersion is unknown, because no event can then end the backlog.
 */
const MAX_WATCHES = { withVersion: 60, without: 2 };

/**
 * Collects the events that a resumed watch replays, and keeps only the last for each object. The
 * states in between are out of date, and a Service may have had no endpoint in one of them. A watch
 * does not mark the end of the replay. The proof is either a short watch that brings nothing, or an
 * event from after the reconnection.
 */
export class Backlog {
  readonly changes = new Map<string, ObjectChange>();
  /** The cluster's resourceVersion at the time of the reconnection. */
  #clusterVersion?: number;
  #watches = 0;
  #isQuiet = true;
  #events = 0;

  reconnected(clusterVersion?: number): void {
    this.#clusterVersion = clusterVersion;
    this.#watches = 0;
  }

  /** Takes an event or a bookmark, and returns whether the backlog is complete. */
  take(version: string | undefined, change?: ObjectChange): boolean {
    this.#events++;
    if (change) {
      this.changes.set(change.key, change);
      this.#isQuiet = false;
    }
    return Number(version) >= (this.#clusterVersion || Infinity);
  }

  /**
   * Handles a server that ignores `timeoutSeconds`. If the watch stays silent while a ping is
   * answered, it has nothing more to send. Resolves to false if the watch ends first.
   */
  async waitForSilence(
    connection: Connection,
    timeoutMs: number,
    ended: AbortSignal,
  ): Promise<boolean> {
    let seen: number | undefined;
    while (seen !== this.#events && !ended.aborted) {
      seen = this.#events;
      await sleep(OVERDUE_MS + connection.liveness.slackMs, ended);
      if (!ended.aborted) await connection.ping(timeoutMs);
    }
    return !ended.aborted;
  }

  /** Returns whether the backlog is complete. A watch that ended at once proves nothing. */
  watchEnded(lasted: boolean): boolean {
    const wasQuiet = this.#isQuiet && lasted;
    this.#isQuiet = true;
    return wasQuiet ||
      ++this.#watches >= MAX_WATCHES[this.#clusterVersion ? "withVersion" : "without"];
  }
}

/**
 * Schedules a relist after a reconnection. While we were disconnected, the cluster may have been
 * restored from a backup and then passed our resourceVersion. A watch then resumes without an
 * error, and only a list shows the difference.
 */
export class RelistSchedule {
  /** This is Infinity while no relist is needed. */
  dueAt = Infinity;
  #last = -Infinity;

  constructor(private readonly timing: Timing) {}

  schedule(): void {
    if (this.dueAt < Infinity) return;
    const soon = performance.now() + this.timing.relistDelayMs * (1 + Math.random());
    this.dueAt = Math.max(soon, this.#last + this.timing.relistPeriodMs);
  }

  /** A relist that fails is due again one period later, and watching continues until then. */
  takeIfDue(): boolean {
    if (performance.now() < this.dueAt) return false;
    this.#last = performance.now();
    this.dueAt = this.#last + this.timing.relistPeriodMs;
    return true;
  }

  listed(): void {
    this.dueAt = Infinity;
  }
}
