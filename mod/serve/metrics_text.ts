/** The name and meaning of each metric. Those that start with kubeproxy_ match kube-proxy's. */
import type { Metric, Registry } from "prom-client";
import BareRegistry from "prom-client/lib/registry.js";
import { FAMILIES, KINDS } from "../../rules/model/objects.ts";
import { FAMILY_LABELS } from "./health.ts";
import { type Histograms, type MetricFamily, type Sample, single } from "./instruments.ts";
import type { Readings, Recorded } from "./metrics.ts";
import { processMetrics } from "./process_metrics.ts";
// The registry alone: the whole package loads a dozen node: modules, which take 9 MB.

const SYNC = "kubeproxy_sync_proxy_rules";

export function formatMetrics(recorded: Recorded, readings: Readings): Promise<string> {
  const registry: Registry = new BareRegistry();
  const families = [
    ...kubeProxyMetrics(recorded, readings),
    ...ownMetrics(recorded, readings),
    ...processMetrics(),
  ];
  for (const family of families) {
    // Its Histogram cannot be given counts, but a registry formats whatever has a `get`.
    registry.registerMetric({ name: family.name, get: () => family } as unknown as Metric);
  }
  return registry.metrics();
}

function kubeProxyMetrics(recorded: Recorded, readings: Readings): MetricFamily[] {
  const { serviceChanges, endpointChanges } = recorded;
  const noLocalEndpoints = FAMILIES.flatMap((family) =>
    Object.entries(readings.noLocalEndpoints[family] ?? {}).map(([policy, value]) => ({
      labels: { ip_family: FAMILY_LABELS[family], traffic_policy: policy },
      value,
    }))
  );
  // deno-fmt-ignore
  return [
    histogram(`${SYNC}_duration_seconds`,
      "Time taken by each commit.", recorded.syncSeconds),
    histogram("kubeproxy_sync_full_proxy_rules_duration_seconds",
      "Time taken by each commit of the whole ruleset.", recorded.fullSyncSeconds),
    histogram("kubeproxy_sync_partial_proxy_rules_duration_seconds",
      "Time taken by each commit of a difference.", recorded.partialSyncSeconds),
    histogram("kubeproxy_network_programming_duration_seconds",
      "Time from a pod's or Service's change to its commit.", recorded.programmingSeconds),
    histogram("kubeproxy_conntrack_reconciler_sync_duration_seconds",
      "Time taken by each search for stale flows.", recorded.sweepSeconds),
    counter("kubeproxy_conntrack_reconciler_deleted_entries_total",
      "Stale flows deleted.", recorded.sweptFlows.samples()),
    gauge(`${SYNC}_last_timestamp_seconds`,
      "When the last commit ended.", recorded.lastSynced.samples()),
    gauge(`${SYNC}_last_queued_timestamp_seconds`,
      "When a commit was last asked for.", recorded.lastQueued.samples()),
    counter(`${SYNC}_service_changes_total`,
      "Changes to Services.", single(serviceChanges.total)),
    gauge(`${SYNC}_service_changes_pending`,
      "Changes to Services that wait for a commit.", single(serviceChanges.pending)),
    counter(`${SYNC}_endpoint_changes_total`,
      "Changes to EndpointSlices.", single(endpointChanges.total)),
    gauge(`${SYNC}_endpoint_changes_pending`,
      "Changes to EndpointSlices that wait for a commit.", single(endpointChanges.pending)),
    gauge(`${SYNC}_no_local_endpoints_total`,
      "Service ports with a Local policy and no endpoint on this node.", noLocalEndpoints),
    counter(`${SYNC}_nftables_sync_failures_total`,
      "Transactions that the kernel refused.", recorded.syncFailures.samples()),
    counter(`${SYNC}_nftables_cleanup_failures_total`,
      "Failures to delete unused chains and maps.", recorded.cleanupFailures.samples()),
    counter("kubeproxy_proxy_healthz_total",
      "Answers to /healthz, by status.", recorded.healthz.samples()),
    counter("kubeproxy_proxy_livez_total",
      "Answers to /livez, by status.", recorded.livez.samples()),
  ];
}

function ownMetrics(recorded: Recorded, readings: Readings): MetricFamily[] {
  const connections = Array.from(readings.serviceConnections ?? [], ([key, value]) => {
    const [namespace, name] = key.split("/");
    // Prometheus renames "namespace" and "service", which its own discovery sets.
    return { labels: { service_namespace: namespace, service_name: name }, value };
  });
  const behind = KINDS.map((kind) => ({
    labels: { kind },
    value: Number(readings.kindsBehind?.includes(kind) ?? false),
  }));
  // deno-fmt-ignore
  return [
    gauge("edgeproxy_state_age_seconds",
      "Time since the source last confirmed the state.", single(readings.stateAgeSeconds)),
    gauge("edgeproxy_source_connected",
      "1 while changes arrive as they happen.", single(Number(readings.sourceConnected))),
    gauge("edgeproxy_source_behind",
      "1 for each kind of object whose changes are not arriving.", behind),
    counter("edgeproxy_repairs_total",
      "Times the rules were restored after other software changed them.", single(recorded.repairs)),
    counter("edgeproxy_problems_total",
      "Problems found with Services, by reason.", recorded.problems.samples()),
    gauge("edgeproxy_services_left_out",
      "Services that are left out of the rules.", single(readings.servicesLeftOut)),
    gauge("edgeproxy_endpoints_withdrawn",
      "Endpoints withdrawn by offline probes.", single(readings.endpointsWithdrawn)),
    counter("edgeproxy_saved_state_write_failures_total",
      "Failures to save the state.", single(readings.stateWriteFailures)),
    counter("edgeproxy_service_connections_total",
      "New connections to each Service through this node.", connections),
  ];
}

function counter(name: string, help: string, values: Sample[]): MetricFamily {
  return { name, type: "counter", help, values };
}

function gauge(name: string, help: string, values: Sample[]): MetricFamily {
  return { name, type: "gauge", help, values };
}

function histogram(name: string, help: string, histograms: Histograms): MetricFamily {
  return { name, type: "histogram", help, values: histograms.samples(name) };
}
