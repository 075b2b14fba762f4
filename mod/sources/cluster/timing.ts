/** Every wait and deadline on the way to the API server, in milliseconds. */

export const TIMING = {
  /** For a new connection's first answer. */
  connectMs: 5_000,
  /** For the next byte of any other answer but a watch's. */
  stallMs: 30_000,
  /** The server is asked to end each watch this often, which shows that the connection lives. */
  watchMs: 32_000,
  /** How long after that a watch may stay silent. */
  graceMs: 5_000,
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

/** Doubles up to a cap. Half of each wait is random, so that a site's nodes do not call as one. */
export function backoffMs(failures: number, firstMs: number, longestMs: number): number {
  return Math.min(longestMs, firstMs * 2 ** (failures - 1)) * (1 + Math.random()) / 2;
}

/** Ends early, without an error, when `signal` aborts. */
export function pause(ms: number, signal: AbortSignal): Promise<void> {
  if (signal.aborted || ms <= 0) return Promise.resolve();
  return new Promise((resolve) => {
    const timer = setTimeout(end, ms);
    signal.addEventListener("abort", end);
    function end(): void {
      clearTimeout(timer);
      signal.removeEventListener("abort", end);
      resolve();
    }
  });
}

/** A timer this late shows that we were busy ourselves, and may have bytes yet to read. */
const LATE_MS = 250;

/** Calls `onSilence` once nothing has been heard for `patienceMs`. */
export class SilenceTimer {
  readonly #patienceMs: number;
  readonly #onSilence: () => void;
  #quietFrom = performance.now();
  #timer: ReturnType<typeof setTimeout>;

  constructor(patienceMs: number, onSilence: () => void) {
    this.#patienceMs = patienceMs;
    this.#onSilence = onSilence;
    this.#timer = setTimeout(() => this.#check(), patienceMs);
  }

  /** Only notes the time: setting a timer for each chunk would slow every change. */
  heard(): void {
    this.allow(0);
  }

  /** Silence does not count for the next `ms`. */
  allow(ms: number): void {
    this.#quietFrom = Math.max(this.#quietFrom, performance.now() + ms);
  }

  stop(): void {
    clearTimeout(this.#timer);
  }

  #check(mayBeLate: boolean = true): void {
    const left = this.#quietFrom + this.#patienceMs - performance.now();
    if (left > 0) this.#timer = setTimeout(() => this.#check(), left);
    else if (mayBeLate && left < -LATE_MS) this.#timer = setTimeout(() => this.#check(false), 1000);
    else this.#onSilence();
  }
}
