/**
 * VRRP priorities. A priority is four times the node's grade (see merit.ts), plus its standing,
 * which decides between equal nodes after a split brain.
 */
import { addressBytes } from "../model/mod.ts";
import { GRADES } from "./merit.ts";

/**
 * When a split LAN heals, the node on the clients' side should keep the VIP.
 *
 * - `bidding`: this node is a backup, and is about to take the VIP.
 * - `isolated`: no host on the link has answered this node lately.
 * - `successor`: this node has just taken over from one that fell silent.
 */
const STANDINGS = ["bidding", "isolated", "settled", "successor"] as const;
export type Standing = typeof STANDINGS[number];

export interface Rank {
  readonly priority: number;
  /** The address that the node advertises from. */
  readonly source: string;
}

export function priorityOf(grade: number, standing: Standing): number {
  return grade * STANDINGS.length + STANDINGS.indexOf(standing);
}

export function gradeIn({ priority }: Rank): number {
  return Math.floor(priority / STANDINGS.length);
}

export function standingIn({ priority }: Rank): Standing {
  return STANDINGS[priority % STANDINGS.length];
}

/** Our priorities are below a router's usual 100, so that no router yields to a node. */
export function isNodesPriority(rank: Rank): boolean {
  return gradeIn(rank) >= 1 && gradeIn(rank) <= GRADES.length;
}

/** Compares by priority and then by source address, as VRRP does. */
export function outranks(one: Rank, other: Rank): boolean {
  if (one.priority !== other.priority) return one.priority > other.priority;
  const [ones, others] = [one, other].map(({ source }) => addressBytes(source));
  const at = ones.findIndex((byte, i) => byte !== others[i]);
  return ones[at] > others[at];
}
