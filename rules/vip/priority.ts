/**
 * VRRP priorities, which decide who takes a free VIP, and who keeps it after a split brain. A
 * priority depends first on the node's endpoints, and then on its view of the link.
 */
import { addressBytes } from "../model/mod.ts";
import type { Backend } from "../select/candidates.ts";
import type { Frontend } from "../select/frontends.ts";

/**
 * How well this node could serve a VIP if it were active. With `none` it never takes the VIP, and
 * with `last resort` it keeps the VIP only while no other node is `healthy`.
 */
export type Fitness = "none" | "last resort" | "healthy";

/**
 * When a split LAN heals, the node on the clients' side should keep the VIP.
 *
 * - `isolated`: no host on the link has answered this node lately.
 * - `successor`: this node has just taken over from one that fell silent.
 */
export type Standing = "isolated" | "settled" | "successor";

const STANDINGS: readonly Standing[] = ["isolated", "settled", "successor"];
/** The priority of a bid, which a backup sends when it is about to take a VIP. */
export const BIDS: Readonly<Record<Fitness, number>> = { none: 0, "last resort": 1, healthy: 2 };
const LOWEST_PRIORITY = BIDS.healthy + 1;
/** Our priorities are far below a router's usual 100, so that no router yields to a node. */
export const HIGHEST_PRIORITY = BIDS.healthy + 2 * STANDINGS.length;

export interface Rank {
  readonly priority: number;
  /** The address that the node advertises from. */
  readonly source: string;
}

export function priorityOf(fitness: Fitness, standing: Standing): number {
  return LOWEST_PRIORITY + STANDINGS.indexOf(standing) +
    (fitness === "healthy" ? STANDINGS.length : 0);
}

export function isBid({ priority }: Rank): boolean {
  return priority === BIDS.healthy || priority === BIDS["last resort"];
}

export function isLastResort({ priority }: Rank): boolean {
  return priority < priorityOf("healthy", "isolated");
}

/** Compares by priority and then by source address, as VRRP does. */
export function outranks(one: Rank, other: Rank): boolean {
  if (one.priority !== other.priority) return one.priority > other.priority;
  const [ones, others] = [one, other].map(({ source }) => addressBytes(source));
  const at = ones.findIndex((byte, i) => byte !== others[i]);
  return ones[at] > others[at];
}

/** The fitness for one Service's frontends on a VIP. One working port is enough. */
export function fitnessFor(frontends: readonly Frontend[]): Fitness {
  const backends = frontends.flatMap((each) => (each.outsiderSelection ?? each.selection).backends);
  if (backends.some(({ reason }) => !reason || reason === "held")) return "healthy";
  // Under `externalTrafficPolicy: Cluster`, a node stays active even with no endpoints, so that
  // clients are refused at once and do not time out.
  return frontends[0].outsiderSelection && backends.every(isDead) ? "none" : "last resort";
}

/** The fitness for a VIP that several Services share. */
export function jointFitness(all: readonly Fitness[]): Fitness {
  return all.every((each) => each === all[0]) ? all[0] : "last resort";
}

function isDead({ override, neverAnswered }: Backend): boolean {
  return override === "probe failed" && !neverAnswered;
}
