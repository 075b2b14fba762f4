/** Ages that hold on boards with no battery clock, which start in 1970 and then jump. */

import { attempt } from "../async/mod.ts";

/** No clock that has been set shows less. */
const EARLIEST_REAL_TIME = Date.UTC(2024, 0);
/** The uptime comes in whole seconds. */
const UPTIME_GRAIN_MS = 2000;

export interface Moment {
  /** Milliseconds since 1970, by the wall clock. */
  readonly time: number;
  /** Milliseconds since the boot. */
  readonly uptime: number;
  /** Absent where the kernel's boot id cannot be read. */
  readonly boot?: string;
}

export function currentMoment(): Moment {
  return { time: Date.now(), uptime: Deno.osUptime() * 1000, boot: bootId() };
}

export function earlierBy(ms: number, { time, uptime, boot }: Moment): Moment {
  return { time: Math.round(time - ms), uptime: Math.round(uptime - ms), boot };
}

export function isSameBoot(one: Moment, other: Moment): boolean {
  return one.boot !== undefined && one.boot === other.boot;
}

/** In milliseconds. Where no clock can tell, it is the least that the age can be. */
export function ageOf(then: Moment, now: Moment): number {
  const byWallClock = now.time - then.time;
  if (isSameBoot(then, now)) {
    const byUptime = now.uptime - then.uptime;
    return Math.max(0, Math.abs(byWallClock - byUptime) < UPTIME_GRAIN_MS ? byWallClock : byUptime);
  }
  return then.time >= EARLIEST_REAL_TIME && byWallClock >= 0 ? byWallClock : now.uptime;
}

export function bootId(): string | undefined {
  return attempt(() => Deno.readTextFileSync("/proc/sys/kernel/random/boot_id").trim());
}
