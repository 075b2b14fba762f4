/** The election's timers, in milliseconds, and how they grow with the number of VIPs. */

/** The most VIPs that a node announces. */
export const MAX_VIPS = 1024;

/**
 * VRRP's Advertisement_Interval. A node at rest wakes once in this time. It can be long because the
 * probes, and not three lost advertisements, show that a node is dead.
 */
export const ADVERT_MS = 200;
/** After this long without an advertisement, the backups start to probe for the VIP. */
export const OVERDUE_MS = 220;
/** How long those probes must go unanswered. */
const PROBING_MS = 140;
/** VRRP's Active_Down_Interval. */
export const DOWN_MS = OVERDUE_MS + PROBING_MS;
/** The time between steps while there is a conflict, a bid or a flood. */
export const BUSY_STEP_MS = 50;
/** A timer may fire this early, and what is due should not wait for another step. */
const SLACK_MS = 2;

/** How many probes must go unanswered, and how far apart, before a VIP counts as free. */
export interface ProbePace {
  readonly count: number;
  readonly gapMs: number;
}

export interface ProbeIntervals {
  /** For a VIP whose active node has stopped advertising. */
  readonly overdue: ProbePace;
  /** The time between probes of an active node whose kernel answers but whose agent is silent. */
  readonly silentNodeMs: number;
  /** The time between requests that such a node yield. */
  readonly yieldRequestMs: number;
  /** The time between checks for a conflicting host, and between probes of one that was found. */
  readonly conflictCheckMs: number;
}

/** Each VIP has its own probes, so the more VIPs there are, the less often each is probed. */
export function probeIntervalsFor(addresses: number): ProbeIntervals {
  const count = addresses > 64 ? 4 : 10;
  return {
    overdue: { count, gapMs: PROBING_MS / count },
    silentNodeMs: Math.max(100, 2 * addresses),
    yieldRequestMs: Math.max(1000, 10 * addresses),
    conflictCheckMs: Math.max(2000, 200 * addresses),
  };
}

export function hasPassed(ms: number, since: number, now: number): boolean {
  return now - since >= ms - SLACK_MS;
}
