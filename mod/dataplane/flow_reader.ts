/** Reads conntrack entries as evidence of how connections fare. Every call needs CAP_NET_ADMIN. */
import type { Family, Protocol } from "../../rules/model/mod.ts";
import { attempt } from "../async/mod.ts";
import { Conntrack, type TrackedFlow, type Tuple } from "../linux/net/conntrack.ts";

export type { TrackedFlow };

const LONGEST_SEARCH_MS = 2000;
const MOST_FLOWS = 10_000;

/** The flows are only supporting evidence, so a failure to read them gives none and no error. */
export class FlowReader {
  readonly #conntrack = attempt(() => new Conntrack());

  find(tuple: Tuple): TrackedFlow | undefined {
    return attempt(() => this.#conntrack?.find(tuple));
  }

  /** Deletes an entry. Use it only for connections that the command itself made. */
  forget(tuple: Tuple): void {
    attempt(() => this.#conntrack?.forget(tuple));
  }

  /** Call this only once, since it may leave the rest of a large dump unread in the socket. */
  async search(
    family: Family,
    protocol: Protocol,
    keep: (flow: TrackedFlow) => boolean,
  ): Promise<TrackedFlow[]> {
    const found: TrackedFlow[] = [];
    const deadline = performance.now() + LONGEST_SEARCH_MS;
    try {
      for await (const flows of this.#conntrack?.list(family, protocol) ?? []) {
        found.push(...flows.filter(keep));
        if (found.length >= MOST_FLOWS || performance.now() > deadline) break;
      }
    } catch {
      return [];
    }
    return found;
  }

  close(): void {
    this.#conntrack?.[Symbol.dispose]();
  }
}
