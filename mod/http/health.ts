/** Whether the rules are keeping up, by kube-proxy's rules and in its words. */
import { FAMILIES, type Family, FAMILY_NAMES } from "../../rules/model/mod.ts";

/** Go's zero time, which is what kube-proxy's clients know as "never". */
const NEVER = "0001-01-01T00:00:00Z";

export interface HealthReport {
  readonly status: 200 | 503;
  readonly body: object;
}

export class Health {
  /** The families that this host serves. */
  families: readonly Family[] = FAMILIES;
  #lastUpdated?: Date;
  /** On the monotonic clock, since the wall clock jumps when an edge node first finds NTP. */
  #waitingSince?: number;
  #nodeEligible = true;

  constructor(public syncPeriodMs: number) {}

  /** A change waits for a commit. */
  queued(): void {
    this.#waitingSince ??= performance.now();
  }

  /** The kernel holds all that was queued. */
  updated(): void {
    this.#lastUpdated = new Date();
    this.#waitingSince = undefined;
  }

  /** False while the Node is being removed, so that load balancers drain it. */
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

  /** Alive before the first commit too: a restart would not bring the API server any nearer. */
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
        // Rules with nothing waiting are current as of now.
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
