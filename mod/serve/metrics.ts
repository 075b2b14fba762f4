/** What the agent records as it works. Nothing is formatted, or loaded, until the first scrape. */
import type { Family, Kind, Problem } from "../../rules/model/objects.ts";
import { FAMILY_LABELS } from "./health.ts";
import { Histograms, Numbers } from "./instruments.ts";

/** What is cheaper to look up at a scrape than to keep current. */
export interface Readings {
  /** Absent while there is no state. */
  readonly stateAgeSeconds?: number;
  readonly sourceConnected: boolean;
  readonly kindsBehind?: readonly Kind[];
  readonly servicesLeftOut: number;
  readonly endpointsWithdrawn: number;
  readonly stateWriteFailures: number;
  /** For each family served: Service ports with that policy `Local`, and endpoints only elsewhere. */
  readonly noLocalEndpoints: Partial<Record<Family, { internal: number; external: number }>>;
  /** New connections by Service key; absent unless they are counted. */
  readonly serviceConnections?: Iterable<readonly [service: string, count: number]>;
}

const FAMILY = "ip_family";
const BOTH_FAMILIES = Object.values(FAMILY_LABELS);
const SYNC_BUCKETS = Array.from({ length: 15 }, (_, i) => 0.001 * 2 ** i);
const PROGRAMMING_BUCKETS = [
  ...steps(0.25, 0.25, 2),
  ...steps(1, 1, 59),
  ...steps(60, 5, 12),
  ...steps(120, 30, 7),
];

function steps(first: number, step: number, count: number): number[] {
  return Array.from({ length: count }, (_, i) => first + step * i);
}

export class Recorded {
  readonly syncSeconds = new Histograms(FAMILY, SYNC_BUCKETS);
  readonly fullSyncSeconds = new Histograms(FAMILY, SYNC_BUCKETS);
  readonly partialSyncSeconds = new Histograms(FAMILY, SYNC_BUCKETS);
  readonly programmingSeconds = new Histograms(FAMILY, PROGRAMMING_BUCKETS);
  readonly sweepSeconds = new Histograms(FAMILY, SYNC_BUCKETS);
  readonly sweptFlows = new Numbers(FAMILY, BOTH_FAMILIES);
  readonly syncFailures = new Numbers(FAMILY, BOTH_FAMILIES);
  readonly cleanupFailures = new Numbers(FAMILY, BOTH_FAMILIES);
  readonly lastSynced = new Numbers(FAMILY);
  readonly lastQueued = new Numbers(FAMILY);
  readonly healthz = new Numbers("code");
  readonly livez = new Numbers("code");
  readonly problems = new Numbers(
    "reason",
    [
      "InvalidValue",
      "AddressConflict",
      "RejectedByKernel",
      "AffinityUnavailable",
    ] satisfies Problem["reason"][],
  );
  readonly serviceChanges = { total: 0, pending: 0 };
  readonly endpointChanges = { total: 0, pending: 0 };
  repairs = 0;
}

export class Metrics {
  /** The families that this host serves. One transaction holds both, so both get its figures. */
  families: readonly Family[] = ["ip", "ip6"];
  readonly #recorded = new Recorded();
  readonly #startedAt = Date.now();

  constructor(private readonly read: () => Readings | Promise<Readings>) {}

  /** Objects of this kind changed, or with no kind something else did, and a commit is due. */
  queued(kind?: Kind, count = 1): void {
    const { serviceChanges, endpointChanges, lastQueued } = this.#recorded;
    if (kind === "Service" || kind === "EndpointSlice") {
      const changes = kind === "Service" ? serviceChanges : endpointChanges;
      changes.total += count;
      changes.pending += count;
    }
    for (const family of this.families) lastQueued.set(FAMILY_LABELS[family], Date.now() / 1000);
  }

  committed(seconds: number, scope: "full" | "partial"): void {
    const recorded = this.#recorded;
    const ofScope = scope === "full" ? recorded.fullSyncSeconds : recorded.partialSyncSeconds;
    for (const family of this.families) {
      recorded.syncSeconds.observe(FAMILY_LABELS[family], seconds);
      ofScope.observe(FAMILY_LABELS[family], seconds);
      recorded.lastSynced.set(FAMILY_LABELS[family], Date.now() / 1000);
    }
    recorded.serviceChanges.pending = recorded.endpointChanges.pending = 0;
  }

  /** A slice with a new `triggered` time is now in the kernel. */
  programmed(family: Family, triggered: number): void {
    // A change from before the start would measure our downtime, and not our speed.
    if (triggered < this.#startedAt) return;
    const seconds = Math.max(0, Date.now() - triggered) / 1000;
    this.#recorded.programmingSeconds.observe(FAMILY_LABELS[family], seconds);
  }

  commitFailed(): void {
    for (const family of this.families) this.#recorded.syncFailures.add(FAMILY_LABELS[family]);
  }

  /** Unused chains or maps could not be deleted. */
  cleanupFailed(): void {
    for (const family of this.families) this.#recorded.cleanupFailures.add(FAMILY_LABELS[family]);
  }

  sweptFlows(family: Family, seconds: number, deleted: number): void {
    this.#recorded.sweepSeconds.observe(FAMILY_LABELS[family], seconds);
    this.#recorded.sweptFlows.add(FAMILY_LABELS[family], deleted);
  }

  repaired(): void {
    this.#recorded.repairs++;
  }

  problem(reason: Problem["reason"]): void {
    this.#recorded.problems.add(reason);
  }

  answered(endpoint: "healthz" | "livez", status: number): void {
    this.#recorded[endpoint].add(String(status));
  }

  /** In Prometheus's text format. */
  async scrape(): Promise<string> {
    const { formatMetrics } = await import("./metrics_text.ts");
    return formatMetrics(this.#recorded, await this.read());
  }
}
