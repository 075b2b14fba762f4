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
function addTable(metrics: MetricSink): Table {
  return {
    sync: metrics.histogram(`${SYNC}_duration_seconds`,
      "Time taken by each commit.", SYNC_BUCKETS),
    full: metrics.histogram("kubeproxy_sync_full_proxy_rules_duration_seconds",
      "Time taken by each commit of the whole ruleset.", SYNC_BUCKETS),
    partial: metrics.histogram("kubeproxy_sync_partial_proxy_rules_duration_seconds",
      "Time taken by each commit of a difference.", SYNC_BUCKETS),
    programming: metrics.histogram("kubeproxy_network_programming_duration_seconds",
      "Time from a pod's or Service's change to its commit.", SLOW_BUCKETS),
    sweep: metrics.histogram("kubeproxy_conntrack_reconciler_sync_duration_seconds",
      "Time taken by each search for stale flows.", SYNC_BUCKETS),
    sweptFlows: metrics.counter("kubeproxy_conntrack_reconciler_deleted_entries_total",
      "Stale flows deleted.", FAMILY, BOTH),
    lastSynced: metrics.gauge(`${SYNC}_last_timestamp_seconds`,
      "When the last commit ended.", FAMILY),
    lastQueued: metrics.gauge(`${SYNC}_last_queued_timestamp_seconds`,
      "When a commit was last asked for.", FAMILY),
    serviceChanges: metrics.counter(`${SYNC}_service_changes_total`,
      "Changes to Services."),
    servicesPending: metrics.gauge(`${SYNC}_service_changes_pending`,
      "Changes to Services that wait for a commit."),
    sliceChanges: metrics.counter(`${SYNC}_endpoint_changes_total`,
      "Changes to EndpointSlices."),
    slicesPending: metrics.gauge(`${SYNC}_endpoint_changes_pending`,
      "Changes to EndpointSlices that wait for a commit."),
    syncFailures: metrics.counter(`${SYNC}_nftables_sync_failures_total`,
      "Transactions that the kernel refused.", FAMILY, BOTH),
    cleanupFailures: metrics.counter(`${SYNC}_nftables_cleanup_failures_total`,
      "Failures to delete unused chains and maps.", FAMILY, BOTH),
    healthz: metrics.counter("kubeproxy_proxy_healthz_total",
      "Answers to /healthz, by status.", "code"),
    livez: metrics.counter("kubeproxy_proxy_livez_total",
      "Answers to /livez, by status.", "code"),
  };
}

type Table =
  & Record<"sync" | "full" | "partial" | "programming" | "sweep", Histogram>
  & Record<
    | "sweptFlows"
    | "lastSynced"
    | "lastQueued"
    | "serviceChanges"
    | "servicesPending"
    | "sliceChanges"
    | "slicesPending"
    | "syncFailures"
    | "cleanupFailures"
    | "healthz"
    | "livez",
    Series
  >;

export class KubeProxyMetrics {
  /** The families that this host serves. One transaction holds both, so both get its figures. */
  families = FAMILIES;
  readonly table: Table;
  readonly #startedAt = Date.now();

  constructor(registry: MetricSink) {
    this.table = addTable(registry);
  }

  /** Objects of this kind changed, or with no kind something else did, and a commit is due. */
  queued(kind?: Kind, count = 1): void {
    const { serviceChanges, servicesPending, sliceChanges, slicesPending } = this.table;
    if (kind === "Service") [serviceChanges, servicesPending].forEach((each) => each.add(count));
    if (kind === "EndpointSlice") [sliceChanges, slicesPending].forEach((each) => each.add(count));
    for (const each of this.families) {
      this.table.lastQueued.set(Date.now() / 1000, FAMILY_NAMES[each]);
    }
  }

  /** With no scope, there was nothing to tell the kernel. */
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

  /** A slice with a new `triggered` time is now in the kernel. */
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
