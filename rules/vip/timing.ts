/** The election's pace, in milliseconds. */

/** How often frames are read and decisions are made. */
export const STEP_MS = 50;
export const ADVERT_MS = 100;
/** An advertisement is late, so its sender is asked whether it is still there. */
export const OVERDUE_MS = 150;
/** VRRP's three intervals and a skew. */
export const DOWN_MS = 350;

export interface Pace {
  /** Between questions to a node whose agent is silent. */
  readonly watchMs: number;
  /** Between searches for a second host that answers. */
  readonly patrolMs: number;
}

/** Questions are asked for each address, so with many they are asked less often. */
export function paceFor(addresses: number): Pace {
  return { watchMs: Math.max(ADVERT_MS, 2 * addresses), patrolMs: Math.max(2000, 200 * addresses) };
}

/** A step may come a little early, and what is due then should not wait for the next. */
export function hasPassed(ms: number, since: number, now: number): boolean {
  return now - since >= ms - STEP_MS / 2;
}
