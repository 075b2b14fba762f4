/** The metrics that kube-proxy has too, under its names, so that its dashboards keep working. */
import { FAMILIES, type Family, FAMILY_NAMES, type Kind } from "../../rules/model/mod.ts";
import type { Histogram, MetricSink, Series } from "./registry.ts";

const SYNC = "kubeproxy_sync_proxy_rules";
const FAMILY = "ip_family";
const BOTH = Object.values(FAMILY_NAMES);
const SYNC_BUCKETS = [...Array.from({ length: 15 }, (_, i) => 0.001 * 2 ** i), Infinity];
const SLOW_BUCKETS = [
  0.25,
  0.5,
  ...steps(1, 1, 59),
  ...steps(60, 5, 12),
  ...steps(120, 30, 7),
  Infinity,
];

// deno-fmt-ignore
class Table {
  readonly sync: Histogram;
  readonly full: Histogram;
  readonly partial: Histogram;
  readonly programming: Histogram;
  readonly sweep: Histogram;
  readonly sweptFlows: Series;
  readonly lastSynced: Series;
  readonly lastQueued: Series;
  readonly serviceChanges: Series;
  readonly servicesPending: Series;
  readonly sliceChanges: Series;
  readonly slicesPending: Series;
  readonly syncFailures: Series;
  readonly cleanupFailures: Series;
  readonly healthz: Series;
  readonly livez: Series;

  constructor(metrics: MetricSink) {
    this.sync = metrics.histogram(`${SYNC}_duration_seconds`,
      "Time taken by each commit.", SYNC_BUCKETS);
    this.full = metrics.histogram("kubeproxy_sync_full_proxy_rules_duration_seconds",
      "Time taken by each commit of the whole ruleset.", SYNC_BUCKETS);
    this.partial = metrics.histogram("kubeproxy_sync_partial_proxy_rules_duration_seconds",
      "Time taken by each commit of a difference.", SYNC_BUCKETS);
    this.programming = metrics.histogram("kubeproxy_network_programming_duration_seconds",
      "Time from a pod's or Service's change to its commit.", SLOW_BUCKETS);
    this.sweep = metrics.histogram("kubeproxy_conntrack_reconciler_sync_duration_seconds",
      "Time taken by each search for stale flows.", SYNC_BUCKETS);
    this.sweptFlows = metrics.counter("kubeproxy_conntrack_reconciler_deleted_entries_total",
      "Stale flows deleted.", FAMILY, BOTH);
    this.lastSynced = metrics.gauge(`${SYNC}_last_timestamp_seconds`,
      "When the last commit ended.", FAMILY);
    this.lastQueued = metrics.gauge(`${SYNC}_last_queued_timestamp_seconds`,
      "When a commit was last asked for.", FAMILY);
    this.serviceChanges = metrics.counter(`${SYNC}_service_changes_total`,
      "Changes to Services.");
    this.servicesPending = metrics.gauge(`${SYNC}_service_changes_pending`,
      "Changes to Services that wait for a commit.");
    this.sliceChanges = metrics.counter(`${SYNC}_endpoint_changes_total`,
      "Changes to EndpointSlices.");
    this.slicesPending = metrics.gauge(`${SYNC}_endpoint_changes_pending`,
      "Changes to EndpointSlices that wait for a commit.");
    this.syncFailures = metrics.counter(`${SYNC}_nftables_sync_failures_total`,
      "Transactions that the kernel refused.", FAMILY, BOTH);
    this.cleanupFailures = metrics.counter(`${SYNC}_nftables_cleanup_failures_total`,
      "Failures to delete unused chains and maps.", FAMILY, BOTH);
    this.healthz = metrics.counter("kubeproxy_proxy_healthz_total",
      "Answers to /healthz, by status.", "code");
    this.livez = metrics.counter("kubeproxy_proxy_livez_total",
      "Answers to /livez, by status.", "code");
  }
}

export class KubeProxyMetrics {
  /**
   * The families that this host serves. One transaction has both, so a commit is counted for each.
   */
  families = FAMILIES;
  readonly table: Table;
  readonly #startedAt = Date.now();

  constructor(registry: MetricSink) {
    this.table = new Table(registry);
  }

  /**
   * Call when a commit is asked for, with the kind and number of the objects that changed, if any.
   */
  queued(kind?: Kind, count = 1): void {
    const { serviceChanges, servicesPending, sliceChanges, slicesPending } = this.table;
    if (kind === "Service") [serviceChanges, servicesPending].forEach((each) => each.add(count));
    if (kind === "EndpointSlice") [sliceChanges, slicesPending].forEach((each) => each.add(count));
    for (const each of this.families) {
      this.table.lastQueued.set(Date.now() / 1000, FAMILY_NAMES[each]);
    }
  }

  /** With no scope, the change left the rules as they were, and nothing was sent to the kernel. */
  committed(seconds: number, scope?: "full" | "partial"): void {
    const { table } = this;
    for (const family of this.families) {
      table.lastSynced.set(Date.now() / 1000, FAMILY_NAMES[family]);
      if (!scope) continue;
      table.sync.observe(seconds, FAMILY_NAMES[family]);
      table[scope].observe(seconds, FAMILY_NAMES[family]);
    }
    table.servicesPending.set(0);
    table.slicesPending.set(0);
  }

  /** Call once a slice with a new last-change-trigger-time is in the kernel. */
  programmed(family: Family, triggered: number): void {
    // A change from before the start would measure our downtime, and not our speed.
    if (triggered < this.#startedAt) return;
    const seconds = Math.max(0, Date.now() - triggered) / 1000;
    this.table.programming.observe(seconds, FAMILY_NAMES[family]);
  }

  failed(which: "syncFailures" | "cleanupFailures"): void {
    for (const family of this.families) this.table[which].add(1, FAMILY_NAMES[family]);
  }

  sweptFlows(family: Family, seconds: number, deleted: number): void {
    this.table.sweep.observe(seconds, FAMILY_NAMES[family]);
    this.table.sweptFlows.add(deleted, FAMILY_NAMES[family]);
  }
}

function steps(first: number, step: number, count: number): number[] {
  return Array.from({ length: count }, (_, i) => first + step * i);
}
