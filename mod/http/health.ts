/** Whether the kernel's rules are up to date, judged and reported as kube-proxy does. */
import { FAMILIES, type Family, FAMILY_NAMES } from "../../rules/model/mod.ts";

/** Go's zero time, which kube-proxy's clients read as "never". */
const NEVER = "0001-01-01T00:00:00Z";

export interface HealthReport {
  readonly status: 200 | 503;
  readonly body: object;
}

export class Health {
  /** The families that this host serves. */
  families: readonly Family[] = FAMILIES;
  #lastUpdated?: Date;
  /** This uses the monotonic clock, since the wall clock jumps when a node first reaches NTP. */
  #waitingSince?: number;
  #nodeEligible = true;

  constructor(public syncPeriodMs: number) {}

  /** Call when a change starts to wait for a commit. */
  queued(): void {
    this.#waitingSince ??= performance.now();
  }

  /** Call when the kernel has every change that was queued. */
  updated(): void {
    this.#lastUpdated = new Date();
    this.#waitingSince = undefined;
  }

  /** A Node that is being removed is not eligible, so that load balancers drain it. */
  setNodeEligible(eligible: boolean): void {
    this.#nodeEligible = eligible;
  }

  get isHealthy(): boolean {
    const waited = performance.now() - (this.#waitingSince ?? Infinity);
    return this.#lastUpdated !== undefined && waited < 2 * this.syncPeriodMs;
  }

  healthz(): HealthReport {
    return this.#report(this.isHealthy, this.#nodeEligible);
  }

  /** True before the first commit too, since a restart would not make the API server reachable. */
  get isLive(): boolean {
    return this.isHealthy || !this.#lastUpdated;
  }

  livez(): HealthReport {
    return this.#report(this.isLive);
  }

  #report(healthy: boolean, nodeEligible?: boolean): HealthReport {
    const currentTime = new Date().toISOString();
    const lastUpdated = this.#lastUpdated?.toISOString() ?? NEVER;
    const passes = healthy && nodeEligible !== false;
    return {
      status: passes ? 200 : 503,
      body: {
        // If no change is waiting, the rules are up to date at this moment.
        lastUpdated: this.#lastUpdated && !this.#waitingSince ? currentTime : lastUpdated,
        currentTime,
        nodeEligible,
        healthy: passes,
        status: Object.fromEntries(
          this.families.map((family) => [FAMILY_NAMES[family], { lastUpdated, healthy }]),
        ),
      },
    };
  }
}
