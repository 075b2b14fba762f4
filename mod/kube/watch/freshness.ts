/**
 * Up to when all of a collection's changes have arrived. An event proves nothing of that, since it
 * may have queued behind others for minutes. Times are `performance.now()`.
 */

/** Beyond these, the age is still never too low. */
const MOST_HORIZONS = 32;

/** The cluster's version, from a request that was sent at `askedAt`. */
export interface Horizon {
  readonly version: number;
  readonly askedAt: number;
}

export class Freshness {
  currentAt?: number;
  /** Infinity while no watch is open. */
  #quietSince = Infinity;
  #version = 0;
  #horizons: Horizon[] = [];

  /** Whether a watch is open, and has brought something since. */
  isBusySince(time: number): boolean {
    return this.#quietSince >= time && this.#quietSince !== Infinity;
  }

  heard(): void {
    this.#quietSince = performance.now();
  }

  watchEnded(): void {
    this.#quietSince = Infinity;
  }

  listed(version: string, askedAt: number): void {
    this.#horizons = [];
    this.reached(version);
    this.provenAt(askedAt);
  }

  /** What the server sent at `sentAt` is here. Had more been waiting, some would have come too. */
  answered(sentAt: number): void {
    if (this.#quietSince < sentAt) this.provenAt(sentAt);
  }

  expect(horizon: Horizon): void {
    if (this.#horizons.length < MOST_HORIZONS) this.#horizons.push(horizon);
    this.reached();
  }

  reached(version?: string): void {
    this.#version = Number(version) || this.#version;
    while (this.#horizons[0]?.version <= this.#version) this.provenAt(this.#horizons[0].askedAt);
  }

  provenAt(time: number): void {
    this.currentAt = Math.max(this.currentAt ?? time, time);
    this.#horizons = this.#horizons.filter(({ askedAt }) => askedAt > time);
  }
}
