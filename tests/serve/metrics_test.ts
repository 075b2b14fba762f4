import assert from "node:assert/strict";
import { Metrics } from "../../mod/serve/metrics.ts";

const READINGS = {
  stateAgeSeconds: 12.5,
  sourceConnected: false,
  servicesLeftOut: 1,
  endpointsWithdrawn: 2,
  stateWriteFailures: 3,
  noLocalEndpoints: { ip: { internal: 4, external: 5 } },
};

async function assertHas(metrics, expected) {
  const lines = (await metrics.scrape()).split("\n");
  assert.deepEqual(expected.filter((line) => !lines.includes(line)), []);
}

Deno.test("commits are counted in kube-proxy's histograms", async () => {
  const metrics = new Metrics(() => READINGS);
  metrics.families = ["ip"];
  metrics.committed(0.002, "partial");
  metrics.committed(20, "full");
  metrics.programmed("ip", Date.now());
  metrics.programmed("ip", Date.now() - 3_600_000);
  const sync = "kubeproxy_sync_proxy_rules_duration_seconds";
  await assertHas(metrics, [
    `# TYPE ${sync} histogram`,
    `${sync}_bucket{ip_family="IPv4",le="0.001"} 0`,
    `${sync}_bucket{ip_family="IPv4",le="0.002"} 1`,
    `${sync}_bucket{ip_family="IPv4",le="16.384"} 1`,
    `${sync}_bucket{ip_family="IPv4",le="+Inf"} 2`,
    `${sync}_sum{ip_family="IPv4"} 20.002`,
    `${sync}_count{ip_family="IPv4"} 2`,
    'kubeproxy_sync_full_proxy_rules_duration_seconds_sum{ip_family="IPv4"} 20',
    'kubeproxy_sync_partial_proxy_rules_duration_seconds_sum{ip_family="IPv4"} 0.002',
    'kubeproxy_network_programming_duration_seconds_bucket{ip_family="IPv4",le="300"} 1',
    'kubeproxy_network_programming_duration_seconds_count{ip_family="IPv4"} 1',
  ]);
});

Deno.test("changes are pending until a commit", async () => {
  const metrics = new Metrics(() => READINGS);
  const figures = (pending) => [
    "kubeproxy_sync_proxy_rules_service_changes_total 3",
    "kubeproxy_sync_proxy_rules_endpoint_changes_total 1",
    `kubeproxy_sync_proxy_rules_service_changes_pending ${pending}`,
  ];
  metrics.queued("Service", 3);
  metrics.queued("EndpointSlice");
  metrics.queued("Node");
  metrics.failed("syncFailures");
  await assertHas(metrics, [
    ...figures(3),
    'kubeproxy_sync_proxy_rules_nftables_sync_failures_total{ip_family="IPv6"} 1',
  ]);
  metrics.committed(0.001, "partial");
  await assertHas(metrics, figures(0));
});

Deno.test("readings are taken at the scrape, and names reach labels only as text", async () => {
  const serviceConnections = [['shop/a"} 1\nforged{', 7]];
  const metrics = new Metrics(() => Promise.resolve({ ...READINGS, serviceConnections }));
  metrics.table.repairs.add(1);
  metrics.table.problems.add(1, "AddressConflict");
  metrics.sweptFlows("ip", 0.01, 6);
  await assertHas(metrics, [
    "edgeproxy_state_age_seconds 12.5",
    "edgeproxy_source_connected 0",
    "edgeproxy_repairs_total 1",
    'edgeproxy_problems_total{reason="AddressConflict"} 1',
    'edgeproxy_problems_total{reason="InvalidValue"} 0',
    "edgeproxy_services_left_out 1",
    "edgeproxy_endpoints_withdrawn 2",
    "edgeproxy_saved_state_write_failures_total 3",
    'edgeproxy_service_connections_total{service_namespace="shop",service_name="a\\"} 1\\nforged{"} 7',
    'kubeproxy_sync_proxy_rules_no_local_endpoints_total{ip_family="IPv4",traffic_policy="external"} 5',
    'kubeproxy_conntrack_reconciler_deleted_entries_total{ip_family="IPv4"} 6',
  ]);
  const text = await metrics.scrape();
  for (const name of ["cpu_seconds_total", "resident_memory_bytes", "open_fds", "max_fds"]) {
    assert.ok(Number(text.match(`\nprocess_${name} (.*)`)[1]) > 0, name);
  }
});

Deno.test("the manual lists every metric", async () => {
  const manual = Deno.readTextFileSync(new URL("../../docs/monitoring.md", import.meta.url));
  const text = await new Metrics(() => READINGS).scrape();
  const names = Array.from(text.matchAll(/^# TYPE (\S+)/gm), ([, name]) => name);
  assert.ok(names.length > 25);
  assert.deepEqual(names.filter((name) => !manual.includes(`\`${name}\``)), []);
});
