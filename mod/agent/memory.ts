import { trimHeap } from "../kernel/libc.ts";

/** Long enough for the saved state to be written, which makes garbage of its own. */
const QUIET_MS = 3000;

/** The build exposes it; a run from source goes without. */
const { gc } = globalThis as { gc?: (options: { type: "major"; flavor: "last-resort" }) => void };

/**
 * Gives back what a list or a load has left behind. V8 collects only under pressure, and an idle
 * agent would keep that garbage for days. Collecting stops the loop, so it waits for a lull.
 */
export class MemoryRelease {
  #timer?: ReturnType<typeof setTimeout>;
  #lastBusy = 0;

  request(): void {
    this.postpone();
    this.#timer ??= setTimeout(() => this.#releaseIfQuiet(), QUIET_MS);
  }

  postpone(): void {
    this.#lastBusy = performance.now();
  }

  #releaseIfQuiet(): void {
    const left = this.#lastBusy + QUIET_MS - performance.now();
    this.#timer = left > 0 ? setTimeout(() => this.#releaseIfQuiet(), left) : undefined;
    if (left > 0) return;
    gc?.({ type: "major", flavor: "last-resort" });
    trimHeap();
  }
}
