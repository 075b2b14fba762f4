import type { SourceStatus } from "../sources/source.ts";

/**
 * Counts the time for which the cluster was heard. A dead link looks alive for some seconds, so
 * time counts only once a later sign of life has proven it. The wall clock may jump, and is unused.
 */
export class GraceClock<T> {
  #unproven = new Map<T, number>();
  #lastTick = performance.now();
  #lastContact?: number;

  /** Returns the milliseconds that have newly been proven, for each of those whose grace runs. */
  advance(source: SourceStatus | undefined, running: readonly T[]): ReadonlyMap<T, number> {
    const [now, before] = [performance.now(), this.#unproven];
    const elapsed = now - this.#lastTick;
    const isProven = source?.lastContact !== this.#lastContact;
    [this.#lastTick, this.#lastContact] = [now, source?.lastContact];

    // One that was not running at the last tick starts now.
    const totals = new Map<T, number>(
      source?.connected
        ? running.map((each) => [each, (before.get(each) ?? -elapsed) + elapsed])
        : [],
    );
    this.#unproven = isProven ? new Map(totals.keys().map((each) => [each, 0])) : totals;
    return isProven ? totals : new Map();
  }
}
