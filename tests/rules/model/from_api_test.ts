import assert from "node:assert/strict";
import { nodeFromApi, serviceFromApi, sliceFromApi } from "../../../rules/model/from_api.ts";

const service = (spec, rest) =>
  serviceFromApi({
    metadata: { name: "web" },
    spec: { clusterIP: "10.96.0.1", ports: [{ port: 80 }], ...spec },
    ...rest,
  });
const slice = (fields) =>
  sliceFromApi({
    metadata: { name: "web-1", labels: { "kubernetes.io/service-name": "web" } },
    addressType: "IPv4",
    ...fields,
  });

Deno.test("another proxy's Service is not ours", () => {
  const labels = { "service.kubernetes.io/service-proxy-name": "" };
  assert.equal(service({}, { metadata: { name: "web", labels } }), undefined);
  assert.equal(service({}).key, "default/web");
});

Deno.test("a headless or ExternalName Service keeps only what DNS needs", () => {
  const { headless, clusterIPs, ports } = service({ clusterIP: "None" });
  assert.deepEqual([headless, clusterIPs, ports], [true, [], []]);
  const alias = (externalName) => service({ type: "ExternalName", externalName });
  assert.equal(alias("db.example.com.").externalName, "db.example.com");
  assert.deepEqual([alias("192.0.2.1").externalName, alias("192.0.2.1").flaws], ["", undefined]);
  for (const bad of [undefined, "db..example", "db.example:5432", `${"a".repeat(64)}.example`]) {
    assert.equal(alias(bad).externalName, "");
    assert.match(alias(bad).flaws[0], /externalName .* is ignored: write it as/);
  }
});

Deno.test("an endpoint keeps its hostname, and one of a headless slice no topology", () => {
  const labels = { "kubernetes.io/service-name": "db", "service.kubernetes.io/headless": "" };
  const { headless, endpoints, flaws } = slice({
    metadata: { name: "db-1", labels },
    endpoints: ["db-0", "db.1"].map((hostname) => ({
      addresses: ["10.0.0.1"],
      hostname,
      zone: "a",
    })),
  });
  assert.equal(headless, true);
  assert.deepEqual(endpoints.map(({ hostname, zone }) => [hostname, zone]), [["db-0", undefined], [
    undefined,
    undefined,
  ]]);
  assert.match(flaws.join(), /hostname "db.1" is ignored/);
});

Deno.test("a Service keeps its usable values, and names each of the others", () => {
  const { externalIPs, sourceRanges, ports, flaws } = service({
    externalIPs: ["203.0.113.010", "203.0.113.10", "127.0.0.1"],
    loadBalancerSourceRanges: [" 10.1.2.3/8", "everyone"],
    ports: [{ port: 80 }, { port: 70_000 }, { port: 81, protocol: "QUIC" }],
  });
  assert.deepEqual([externalIPs, sourceRanges], [["203.0.113.10"], ["10.0.0.0/8"]]);
  assert.deepEqual(ports, [{ name: "", protocol: "tcp", port: 80 }]);
  assert.match(flaws.join("\n"), /70000.*\n.*QUIC.*\n.*127\.0\.0\.1.*\n.*everyone/);
});

Deno.test("source ranges of which none is usable admit no one, and none at all admit all", () => {
  assert.deepEqual(service({ loadBalancerSourceRanges: ["10.0.0.1"] }).sourceRanges, []);
  assert.equal(service({ loadBalancerSourceRanges: [] }).sourceRanges, undefined);
});

Deno.test("a load balancer's address counts only where packets arrive with it", () => {
  const ingress = [{ ip: "203.0.113.1", ipMode: "Proxy" }, { ip: "203.0.113.2" }, {
    hostname: "x",
  }];
  const { loadBalancerIPs } = service({}, { status: { loadBalancer: { ingress } } });
  assert.deepEqual(loadBalancerIPs, ["203.0.113.2"]);
});

Deno.test("an endpoint's conditions give its state, and unknown means ready", () => {
  const conditions = [
    undefined,
    { ready: true, terminating: true },
    { ready: false, serving: true, terminating: true },
    { ready: false, serving: false, terminating: true },
    { ready: false, serving: true },
  ];
  const endpoints = conditions.map((conditions) => ({ addresses: ["10.244.0.1"], conditions }));
  assert.deepEqual(
    slice({ endpoints }).endpoints.map(({ state }) => state),
    ["ready", "ready", "terminating", "unready", "unready"],
  );
});

Deno.test("an endpoint has its pod's name, unless no pod could be called that", () => {
  const podOf = (name, kind = "Pod") =>
    slice({ endpoints: [{ addresses: ["10.244.0.1"], targetRef: { kind, name } }] }).endpoints[0]
      .pod;
  for (const name of ["w", "web-0.a", "w".repeat(253)]) assert.equal(podOf(name), name);
  for (const name of ["", "w".repeat(254), "web\x1b[2J", "web\n", "\u202eweb", 7, undefined]) {
    assert.equal(podOf(name), undefined);
  }
  assert.equal(podOf("node-a", "Node"), undefined);
});

Deno.test("a slice may have no ports, no endpoints, names, or the other family's addresses", () => {
  assert.deepEqual(slice({ ports: null, endpoints: null }).endpoints, []);
  assert.deepEqual(slice({ ports: [{ name: "all" }] }).ports, []);
  assert.equal(slice({ addressType: "FQDN" }), undefined);
  const mixed = slice({ endpoints: [{ addresses: ["fd00::1"] }, { addresses: ["10.244.0.1"] }] });
  assert.deepEqual(mixed.endpoints.map(({ address }) => address), ["10.244.0.1"]);
  assert.match(mixed.flaws[0], /fd00::1.*IPv4/);
});

Deno.test("a Node's primary addresses are its first internal one in each family", () => {
  const addresses = [
    { type: "Hostname", address: "node" },
    { type: "ExternalIP", address: "203.0.113.1" },
    { type: "ExternalIP", address: "2001:db8::1" },
    { type: "InternalIP", address: "192.0.2.1" },
    { type: "InternalIP", address: "192.0.2.2" },
  ];
  const node = nodeFromApi({ metadata: { name: "node" }, status: { addresses } });
  assert.deepEqual(node.addresses, ["192.0.2.1", "2001:db8::1"]);
});
