/** Which of two nodes keeps an address that both hold. */
import { addressBytes } from "../model/mod.ts";
import type { Fitness } from "./fitness.ts";

/**
 * After a split, the side that the clients were on should win.
 *
 * - `cut off`: lately no host on the link has answered it.
 * - `successor`: it has just taken over from a holder that fell silent, while other hosts did not.
 */
export type Standing = "cut off" | "settled" | "successor";

const STANDINGS: readonly Standing[] = ["cut off", "settled", "successor"];
/** The priorities of a node that does not hold the address, but is about to take it. */
export const BIDS: Readonly<Record<Fitness, number>> = { none: 0, "last resort": 1, sound: 2 };
const LOWEST_PRIORITY = BIDS.sound + 1;
/** All are far below any router's, so that none ever gives way to us. */
export const HIGHEST_PRIORITY = BIDS.sound + 2 * STANDINGS.length;

export interface Rank {
  readonly priority: number;
  /** The address that it advertises from. */
  readonly source: string;
}

export function priorityOf(fitness: Fitness, standing: Standing): number {
  return LOWEST_PRIORITY + STANDINGS.indexOf(standing) +
    (fitness === "sound" ? STANDINGS.length : 0);
}

export function isBid({ priority }: Rank): boolean {
  return priority === BIDS.sound || priority === BIDS["last resort"];
}

export function isLastResort({ priority }: Rank): boolean {
  return priority < priorityOf("sound", "cut off");
}

/** By priority and then by address, as VRRP has it. */
export function outranks(one: Rank, other: Rank): boolean {
  if (one.priority !== other.priority) return one.priority > other.priority;
  const [ones, others] = [one, other].map(({ source }) => addressBytes(source));
  const at = ones.findIndex((byte, i) => byte !== others[i]);
  return ones[at] > others[at];
}
