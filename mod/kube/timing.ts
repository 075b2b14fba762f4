/** Every wait and deadline on the way to the API server, in milliseconds. */
import { retryDelayMs } from "../async/mod.ts";

export const TIMING = {
  /** For a new connection's first answer, before another attempt starts beside it. */
  connectMs: 5_000,
  /** For the next byte on a connection, while any answer but a running watch is awaited. */
  stallMs: 30_000,
  /** For the next byte of one answer, whatever else arrives. A server allows itself a minute. */
  stuckMs: 65_000,
  /** The server is asked to end each watch this often, where that shows that the connection lives. */
  watchMs: 32_000,
  /** And this often where TCP keepalive and pings show it. */
  longWatchMs: 1_200_000,
  keepaliveMs: 9_000,
  pingMs: 36_000,
  /** How long the connection may stay silent once any of those is due. */
  graceMs: 5_000,
  /** Where keepalive cannot vouch for the link. Unless it is set, watches end in quick turn there. */
  lonePingMs: undefined as number | undefined,
  /** How long a watch must last to count, after one that ended at once. */
  provingMs: 500,
  /** How long Services and EndpointSlices wait for the other kinds. */
  extrasMs: 2_000,
  /** How long they wait for the Nodes that share a label with this one. */
  peersMs: 10_000,
  /** A connection that is replaced within this, at the first attempt, was no loss of contact. */
  routineMs: 3_000,
  /** From a reconnection to the list that would show a restored cluster; up to twice this. */
  auditDelayMs: 10_000,
  /** The least time between two such lists. */
  auditPeriodMs: 900_000,
  firstRetryMs: 250,
  longestRetryMs: 5_000,
  /** The cap for a server that answers, but turns a request down. */
  longestRefusalMs: 30_000,
  /** The cap for asking again for an API that the cluster does not have. */
  longestAbsenceMs: 600_000,
  /** Between Events, once a burst is spent. */
  eventMs: 5_000,
};

export type Timing = Readonly<typeof TIMING>;

/** A dead link shows in 45 s. */
export const METERED: Partial<Timing> = {
  longWatchMs: 3_600_000,
  keepaliveMs: 39_000,
  pingMs: 480_000,
  lonePingMs: 40_000,
};

/** Doubles up to a cap. Half of each wait is random, so that a site's nodes do not call as one. */
export function backoffMs(failures: number, firstMs: number, longestMs: number): number {
  return retryDelayMs(failures - 1, firstMs, longestMs) * (1 + Math.random()) / 2;
}

/** A timer this late shows that we were busy ourselves, and may have bytes yet to read. */
const LATE_MS = 250;
const DELAYS_KEPT = 4;
const MAX_SLACK_MS = 60_000;

/** What all the requests of one connection have learnt of it. */
export class Liveness {
  /** When any of them last had a byte. */
  heardAt = 0;
  #delays: number[] = [];

  /** Added to every deadline, so that a slow link or server is not taken for a dead one. */
  get slackMs(): number {
    return Math.min(MAX_SLACK_MS, 2 * Math.max(0, ...this.#delays));
  }

  noteDelay(ms: number): void {
    this.#delays = [ms, ...this.#delays].slice(0, DELAYS_KEPT);
  }
}

/** Calls `onSilence` once nothing has been heard for `patienceMs`, here or on the `link`. */
export class SilenceTimer {
  #quietFrom = performance.now();
  #timer: ReturnType<typeof setTimeout>;

  constructor(
    private readonly patienceMs: number,
    private readonly onSilence: () => void,
    private readonly link: Pick<Liveness, "heardAt" | "slackMs"> = new Liveness(),
  ) {
    this.#timer = setTimeout(() => this.#check(), patienceMs);
  }

  /** Only notes the time: setting a timer for each chunk would slow every change. */
  heard(): void {
    this.#quietFrom = Math.max(this.#quietFrom, performance.now());
  }

  /** Silence does not count for the next `ms`. */
  allow(ms: number): void {
    this.#quietFrom = Math.max(this.#quietFrom, performance.now() + ms);
    this.stop();
    this.#timer = setTimeout(() => this.#check(), ms + this.patienceMs);
  }

  stop(): void {
    clearTimeout(this.#timer);
  }

  #check(mayBeLate: boolean = true): void {
    const { heardAt, slackMs } = this.link;
    const bare = Math.max(this.#quietFrom, heardAt) + this.patienceMs - performance.now();
    // The slack may shrink meanwhile, so it is looked at again once it is all that is left.
    const left = bare > 0 ? bare : bare + slackMs;
    if (left > 0) this.#timer = setTimeout(() => this.#check(), left);
    else if (mayBeLate && left < -LATE_MS) this.#timer = setTimeout(() => this.#check(false), 1000);
    else this.onSilence();
  }
}
