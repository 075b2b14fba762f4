import assert from "node:assert/strict";
import { address, FAMILIES, node, service, startLab, until } from "../../lab/mod.ts";
import {
  addDecoy,
  ALL_PROTOCOLS,
  both,
  expectPackets,
  EXPOSED,
  EXTERNAL,
  fromEveryone,
  FRONTENDS,
  LB,
  OUTER_FRONTENDS,
} from "./expect.ts";

const draining = (host) => ({ host, ready: false, serving: true, terminating: true });
const outer = (from, want, options) =>
  OUTER_FRONTENDS.map(([target, via]) => [from, target, want, { ...via, ...options }]);
const everyProtocol = { protocols: ALL_PROTOCOLS };

Deno.test("external policy Local keeps outside clients on this node, with their address", async () => {
  const web = (...endpoints) =>
    service("web", { endpoints, ...EXPOSED, ...everyProtocol, externalTrafficPolicy: "Local" });
  await using lab = await startLab(web("a1", "a2", "b1"));
  await addDecoy(lab, [...both(LB), ...both(EXTERNAL)]);
  const expectOutside = (outside, inside) =>
    expectPackets(lab, [
      ...outer("ext", outside, { seenAs: "ext" }),
      ...outer("a3", inside, { seenAs: "a3" }),
      ...outer("node-a", inside),
      ...fromEveryone([["web"]], inside),
    ], everyProtocol);

  await expectOutside("a1 a2", "a1 a2 b1");
  await lab.settle(web(draining("a1"), "b1"));
  await expectOutside("a1", "b1");
  await lab.settle(web("b1"));
  await expectOutside("dropped", "b1");
  await lab.settle(web());
  await expectPackets(lab, fromEveryone(FRONTENDS, "refused"));
});

Deno.test("internal policy Local keeps the cluster IP on this node", async () => {
  const web = (...endpoints) =>
    service("web", { endpoints, ...EXPOSED, internalTrafficPolicy: "Local" });
  await using lab = await startLab(web("a1", "b1"));
  const expectInside = (inside, outside) =>
    expectPackets(lab, [
      ...fromEveryone([["web"]], inside),
      ...fromEveryone(OUTER_FRONTENDS, outside),
    ]);

  await expectInside("a1", "a1 b1");
  await expectPackets(lab, [["a1", "web", "a1"], ["a3", "web", "a1", { seenAs: "a3" }]]);
  await lab.settle(web(draining("a2"), "b1"));
  await expectInside("a2", "b1");
  await lab.settle(web("b1"));
  await expectInside("dropped", "b1");
  await lab.settle(web());
  await expectInside("refused", "refused");
});

Deno.test("with both policies Local, insiders still reach any node through the outer addresses", async () => {
  const policies = { internalTrafficPolicy: "Local", externalTrafficPolicy: "Local" };
  await using lab = await startLab(
    service("web", { endpoints: ["a1", "b1"], ...EXPOSED, ...policies }),
  );
  await expectPackets(lab, [
    ...fromEveryone([["web"]], "a1"),
    ...outer("ext", "a1"),
    ...outer("a3", "a1 b1"),
    ...outer("node-a", "a1 b1"),
  ]);
});

Deno.test("source ranges and policy Local apply together", async () => {
  await using lab = await startLab(service("web", {
    endpoints: ["a1", "b1"],
    ...EXPOSED,
    externalTrafficPolicy: "Local",
    loadBalancerSourceRanges: [
      "10.250.0.50/32",
      "fd00:250::50/128",
      "10.244.1.13/32",
      "fd00:244:0:1::13/128",
    ],
  }));
  await expectPackets(lab, [
    ["ext", LB, "a1", { seenAs: "ext" }],
    ["a3", LB, "a1 b1", { seenAs: "a3" }],
    ["a2", LB, "dropped"],
    ["node-a", LB, "dropped"],
  ]);
});

Deno.test("the health check port tells a balancer how many ready endpoints are here", async () => {
  const healthCheckNodePort = 30999;
  const web = (...endpoints) =>
    service("web", { endpoints, ...EXPOSED, externalTrafficPolicy: "Local", healthCheckNodePort });
  await using lab = await startLab(web("a1", "a2", "b1"));
  async function expectReport(status, localEndpoints) {
    for (const family of FAMILIES) {
      const get = () => lab.get("ext", "node-a", healthCheckNodePort, "/healthz", { family });
      const { headers, body } = await until(get, (response) => response.status === status);
      if (status === 0) continue;
      assert.deepEqual(JSON.parse(body), {
        service: { namespace: "default", name: "web" },
        localEndpoints,
        serviceProxyHealthy: true,
      });
      assert.equal(headers.get("X-Load-Balancing-Endpoint-Weight"), String(localEndpoints));
      assert.match(headers.get("Content-Type"), /^application\/json/);
    }
  }
  await expectReport(200, 2);
  await lab.apply(web(draining("a1"), "b1"));
  await expectReport(503, 0);
  await lab.remove("web");
  await expectReport(0);
});

Deno.test("topology hints count when every endpoint has them and one is for here", async () => {
  const hinted = (host, zone, nodeName) => ({
    host,
    hints: { forZones: [{ name: zone }], forNodes: nodeName && [{ name: nodeName }] },
  });
  const cases = {
    zone: [[hinted("a1", "a"), hinted("b1", "a"), hinted("b2", "b")], "a1 b1"],
    "one-unhinted": [[hinted("a1", "a"), hinted("b1", "b"), "b2"], "a1 b1 b2"],
    "unready-unhinted": [
      [hinted("a1", "a"), hinted("b1", "b"), { host: "b2", ready: false }],
      "a1",
    ],
    elsewhere: [[hinted("a1", "b"), hinted("b1", "c")], "a1 b1"],
    "this-node": [[hinted("a1", "a", "node-a"), hinted("b1", "a", "node-b")], "a1"],
    "other-node": [[hinted("b1", "a", "node-b"), hinted("b2", "b", "node-b")], "b1"],
    "some-nodes": [[hinted("a1", "a", "node-a"), hinted("b1", "a"), hinted("b2", "b")], "a1 b1"],
  };
  await using lab = await startLab([
    Object.entries(cases).map(([name, [endpoints]]) => service(name, { endpoints })),
    service("local", {
      endpoints: [hinted("a1", "b"), hinted("b1", "a")],
      internalTrafficPolicy: "Local",
    }),
  ]);
  await expectPackets(lab, [
    ...Object.entries(cases).map(([name, [, want]]) => ["a3", name, want]),
    ["a3", "local", "a1"],
  ]);
  await lab.settle(
    node("node-a", { metadata: { labels: { "topology.kubernetes.io/zone": "b" } } }),
  );
  await expectPackets(lab, [["a3", "zone", "b2"], ["a3", "elsewhere", "a1"]]);
  await lab.settle(node("node-a", { metadata: { labels: {} } }));
  await expectPackets(lab, [["a3", "zone", "a1 b1 b2"], ["a3", "this-node", "a1"]]);
});

Deno.test("where every address serves NodePorts, health checks answer on loopback too", async () => {
  const healthCheckNodePort = 30999;
  const fields = { ...EXPOSED, externalTrafficPolicy: "Local", healthCheckNodePort };
  await using lab = await startLab(service("web", { endpoints: ["a1"], ...fields }), {
    config: { mode: "iptables" },
  });
  for (const target of ["127.0.0.1", address("node-a", 4), address("node-a", 6)]) {
    await until(
      async () => (await lab.get("node-a", target, healthCheckNodePort, "/")).status,
      200,
    );
  }
});
