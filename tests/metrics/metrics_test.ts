import assert from "node:assert/strict";
import { KubeProxyMetrics } from "../../mod/metrics/kube_proxy.ts";
import { Registry } from "../../mod/metrics/registry.ts";
import { reportersOn, SOURCE } from "../diagnose/reporters.ts";
import * as lab from "../lab/mod.ts";
import { deadAt, rulesetOf, service, slice } from "../rules/model.ts";

function kubeProxyMetrics() {
  const registry = new Registry();
  const scrape = async () => (await registry.scrape()).split("\n");
  return Object.assign(new KubeProxyMetrics(registry), { scrape });
}

async function assertHas(metrics, expected) {
  const lines = await metrics.scrape();
  assert.deepEqual(expected.filter((line) => !lines.includes(line)), []);
}

Deno.test("commits are counted in kube-proxy's histograms", async () => {
  const metrics = kubeProxyMetrics();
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
  const metrics = kubeProxyMetrics();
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

Deno.test("swept flows are counted by family", async () => {
  const metrics = kubeProxyMetrics();
  metrics.sweptFlows("ip", 0.01, 6);
  await assertHas(metrics, [
    'kubeproxy_conntrack_reconciler_deleted_entries_total{ip_family="IPv4"} 6',
  ]);
});

Deno.test("the agent's state is read at the scrape, and names reach labels only as text", async () => {
  const name = 'a"} 1\nforged{\\';
  const local = { externalIPs: ["203.0.113.1"], externalLocal: true };
  const ruleset = rulesetOf(
    [
      service(name, local),
      slice(name, ["10.244.2.1", "10.244.2.2", "10.244.2.3"]),
      service("late", { created: 1 }),
    ],
    { settings: { serviceCounters: true }, overrides: deadAt(8080, "10.244.2.1", "10.244.2.2") },
  );
  const [{ id }] = ruleset.frontends();
  const counters = [[{ key: id, packets: 7 }]];
  const agent = reportersOn(ruleset, {
    source: { ...SOURCE, connected: false },
    currentAt: Date.now() - 12_000,
    stateFile: { writeFailures: 3 },
    dataplane: { readElements: () => counters.pop() ?? [] },
  });
  await assertHas(agent, [
    "edgeproxy_source_connected 0",
    "edgeproxy_services_left_out 1",
    "edgeproxy_endpoints_withdrawn 2",
    "edgeproxy_saved_state_write_failures_total 3",
    String
      .raw`edgeproxy_service_connections_total{service_namespace="default",service_name="a\"} 1\nforged{\\"} 7`,
    'kubeproxy_sync_proxy_rules_no_local_endpoints_total{ip_family="IPv4",traffic_policy="external"} 1',
  ]);
  assert.match((await agent.scrape()).join("\n"), /^edgeproxy_state_age_seconds 1[2-9]/m);
});

Deno.test("a running agent has every metric, and the manual lists them all", async () => {
  const shared = { endpoints: ["a1"], externalIPs: ["192.0.2.10"] };
  await using rig = await lab.startLab([lab.service("shop", shared), lab.service("zoo", shared)]);
  const { agent } = rig;
  // The two Services conflict once for each protocol.
  assert.equal(await agent.metric('edgeproxy_problems_total{reason="AddressConflict"'), 2);
  assert.equal(await agent.metric('edgeproxy_problems_total{reason="InvalidValue"'), 0);
  await rig.sh("node-a", "nft flush ruleset");
  await lab.until(() => agent.metric("edgeproxy_repairs_total"), 1);
  for (const name of ["cpu_seconds_total", "resident_memory_bytes", "open_fds", "max_fds"]) {
    assert.ok(await agent.metric(`process_${name}`) > 0, name);
  }

  const text = await agent.metrics();
  const names = Array.from(text.matchAll(/^# TYPE (\S+)/gm), ([, name]) => name);
  const manual = Deno.readTextFileSync(`${lab.ROOT}/docs/reference/monitoring.md`);
  const listed = Array.from(
    manual.matchAll(/`((?:edgeproxy|kubeproxy|process)_\w+)`/g),
    ([, name]) => name,
  );
  assert.deepEqual(names.sort(), [...new Set(listed)].sort());
});
