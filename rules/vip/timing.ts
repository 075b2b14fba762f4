/** The election's timers, in milliseconds. */

/** How often frames are read and decisions are made. */
export const STEP_MS = 50;
/** VRRP's Advertisement_Interval. */
export const ADVERT_MS = 100;
/** After this long without an advertisement, the backups start to probe for the VIP. */
export const OVERDUE_MS = 150;
/** VRRP's Active_Down_Interval: three advertisement intervals and a skew. */
export const DOWN_MS = 350;

export interface ProbeIntervals {
  /** The time between probes of an active node whose kernel answers but whose agent is silent. */
  readonly silentNodeMs: number;
  /** The time between checks for a conflicting host, and between probes of one that was found. */
  readonly conflictCheckMs: number;
}

/** Each VIP has its own probes, so the more VIPs there are, the less often each is probed. */
export function probeIntervalsFor(addresses: number): ProbeIntervals {
  return {
    silentNodeMs: Math.max(ADVERT_MS, 2 * addresses),
    conflictCheckMs: Math.max(2000, 200 * addresses),
  };
}

/** Allows half a step, since a timer may fire early and what is due should not wait a step. */
export function hasPassed(ms: number, since: number, now: number): boolean {
  return now - since >= ms - STEP_MS / 2;
}
