import { hashWords } from "../nft/hash.ts";

/**
 * Chooses virtual router IDs (VRIDs). Our nodes match advertisements by the VIPs in them, so an ID
 * only has to be one that no other host on the link uses. A node stops using an ID as soon as it
 * receives an advertisement with it.
 */
export class RouterIds {
  /** In order of preference. Each node has its own order, so two that clash choose differently. */
  readonly #ids: number[];

  constructor([first, last]: readonly [number, number], mac: string) {
    const place = (id: number): number => hashWords(`${mac} ${id}`)[0];
    this.#ids = Array.from({ length: last - first + 1 }, (_, i) => first + i)
      .sort((a, b) => place(a) - place(b));
  }

  /** The ID for the nth advertisement of a round. */
  at(n: number): number {
    return this.#ids[n % this.#ids.length];
  }

  /**
   * Moves the ID to the end, and returns whether the order has changed. If all are in use, the one
   * seen longest ago is therefore chosen.
   */
  markInUse(id: number): boolean {
    const at = this.#ids.indexOf(id);
    if (at < 0 || at === this.#ids.length - 1) return false;
    this.#ids.push(...this.#ids.splice(at, 1));
    return true;
  }
}
