/**
 * Remembers the order in which nodes were active for each VIP, since each may still carry the
 * connections that entered by it. Every node sees the same advertisements, and so has the same
 * order. Each passes what it does not know to its **predecessor**, the next live node in it.
 */
import { hasPassed } from "./timing.ts";

/** A predecessor is probed after this long without a sign of life, and then at each step. */
const QUIET_MS = 1000;
const PROBE_GAP_MS = 150;
const PROBES_TO_FORGET = 10;
/** Advertisements have no authentication, so a forger must not make an order grow for ever. */
const MOST_NODES = 8;
/** Stands for this node in an order. Other nodes appear by the address that they advertise from. */
export const SELF = "self";

interface Liveness {
  answeredAt: number;
  probedAt: number;
  unanswered: number;
}

export class Succession {
  /** Goes up whenever `moved` may give a new result. */
  version = 0;
  /** For each VIP, the nodes that have been active for it, the latest first. */
  readonly #orders = new Map<string, string[]>();
  #predecessors = new Map<string, Liveness>();
  #versionWatched = 0;

  /** Each VIP that has moved to or from this node, with this node's predecessor. */
  moved(): [vip: string, predecessor?: string][] {
    return [...this.#orders].filter(([, order]) => order.length > 1 && order.includes(SELF))
      .map(([vip, order]) => [vip, order[order.indexOf(SELF) + 1]]);
  }

  hasPredecessor(vip: string): boolean {
    return this.#orders.get(vip)?.at(-1) !== SELF;
  }

  wasActive(vip: string, node: string): void {
    const order = this.#orders.get(vip) ?? [];
    if (order[0] === node) return;
    const others = order.filter((each, i) => each !== node && (i < MOST_NODES || each === SELF));
    this.#orders.set(vip, [node, ...others]);
    this.version++;
  }

  /** Removes a node that has died from one VIP's order. */
  forgetNode(vip: string, node: string): void {
    this.#orders.set(vip, this.#orders.get(vip)?.filter((each) => each !== node) ?? []);
    this.version++;
  }

  forgetVip(vip: string): void {
    if (this.#orders.delete(vip)) this.version++;
  }

  heardFrom(address: string, now: number): void {
    const node = this.#predecessors.get(address);
    if (node) [node.answeredAt, node.unanswered] = [now, 0];
  }

  /** Probes the predecessors, and forgets those that have died. Their connections are then reset. */
  step(now: number, probe: (address: string) => void): void {
    if (this.#versionWatched !== this.version) this.#watch(now);
    for (const [address, node] of this.#predecessors) {
      if (
        !hasPassed(QUIET_MS, node.answeredAt, now) || !hasPassed(PROBE_GAP_MS, node.probedAt, now)
      ) continue;
      node.probedAt = now;
      if (node.unanswered++ < PROBES_TO_FORGET) probe(address);
      else for (const vip of this.#orders.keys()) this.forgetNode(vip, address);
    }
  }

  #watch(now: number): void {
    this.#versionWatched = this.version;
    const known = this.#predecessors;
    this.#predecessors = new Map(
      this.moved().flatMap(([, address]) => address ?? []).map((address) => [
        address,
        known.get(address) ?? { answeredAt: now, probedAt: now, unanswered: 0 },
      ]),
    );
  }
}
