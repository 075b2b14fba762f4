import { hashWords } from "../nft/hash.ts";

/**
 * Our nodes know each other's advertisements by the addresses in them, so a router ID only has to
 * be one that nobody else on the link uses. A node leaves one as soon as it hears it from another.
 */
export class RouterIds {
  /** The best first. Each node has an order of its own, so two that clash part at once. */
  readonly #ids: number[];

  constructor([first, last]: readonly [number, number], mac: string) {
    const place = (id: number): number => hashWords(`${mac} ${id}`)[0];
    this.#ids = Array.from({ length: last - first + 1 }, (_, i) => first + i)
      .sort((a, b) => place(a) - place(b));
  }

  /** For the nth advertisement of a round. */
  at(n: number): number {
    return this.#ids[n % this.#ids.length];
  }

  /** It goes last, so with all in use the one that was heard longest ago is taken. */
  heard(id: number): void {
    const at = this.#ids.indexOf(id);
    if (at >= 0) this.#ids.push(...this.#ids.splice(at, 1));
  }
}
