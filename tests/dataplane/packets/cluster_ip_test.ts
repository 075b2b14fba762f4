import assert from "node:assert/strict";
import {
  clusterIp,
  FAMILIES,
  kernelRules,
  ports,
  service,
  serviceCidr,
  slice,
  startLab,
  until,
} from "../../lab/mod.ts";
import {
  addDecoy,
  ALL_PROTOCOLS,
  both,
  expectPackets,
  EXPOSED,
  fromEveryone,
  FRONTENDS,
  range,
} from "./expect.ts";

const WEB = [["web"]];
const everyProtocol = { protocols: ALL_PROTOCOLS };

Deno.test("every client reaches every address of a Service, over TCP, UDP and SCTP", async () => {
  await using lab = await startLab(
    service("web", { endpoints: ["a1", "a2", "b1"], ...EXPOSED, ...everyProtocol }),
  );
  await expectPackets(lab, fromEveryone(FRONTENDS, "a1 a2 b1"), everyProtocol);
  for (const protocol of ["tcp", "udp", "sctp"]) {
    assert.equal((await lab.probe("a3", "web", { protocol })).port, 8080);
  }
});

Deno.test("each family has its own endpoints, and a Service may have one family", async () => {
  await using lab = await startLab([
    service("web", { families: [6, 4] }),
    slice("web", ["a1"]),
    slice("web", ["a2", "b1"], { family: 6 }),
    service("four", { families: [4], endpoints: ["b1"] }),
    service("six", { families: [6], endpoints: ["b2"] }),
  ]);
  const rows = (web, four, six) => [["a3", "web", web], ["a3", "four", four], ["a3", "six", six]];
  await expectPackets(lab, rows("a1", "b1", "dropped"), { families: [4] });
  await expectPackets(lab, rows("a2 b1", "dropped", "b2"), { families: [6] });
});

Deno.test("the spread is even, and an endpoint listed twice counts once", async () => {
  await using lab = await startLab([
    service("web", { endpoints: ["a1", "a2", "b1", "a1"] }),
    FAMILIES.map((family) => slice("web", ["a1"], { family, name: `again-${family}` })),
  ]);
  for (const family of FAMILIES) {
    const tally = await lab.tally("a3", "web", { family, protocol: "udp", count: 1500 });
    assert.deepEqual(Object.keys(tally).sort(), ["a1", "a2", "b1"]);
    // 5.5 standard deviations; counted twice, a1 would get 750.
    assert.ok(Object.values(tally).every((n) => Math.abs(n - 500) < 100), JSON.stringify(tally));
  }
  await lab.remove(slice("web", []), slice("web", [], { family: 6 }));
  await lab.settle();
  await expectPackets(lab, [["a3", "web", "a1"]]);
});

Deno.test("each port goes to the port of its name, which may differ by endpoint", async () => {
  const named = (http, admin) => [
    { name: "http", protocol: "TCP", port: http },
    { name: "admin", protocol: "TCP", port: admin },
  ];
  const slices = (host, http, admin) =>
    FAMILIES.map((family) =>
      slice("web", [host], { family, name: `${host}-${family}`, ports: named(http, admin) })
    );
  await using lab = await startLab([
    service("web", { ports: named(80, 81) }),
    slices("a1", 8080, 8081),
    slices("b1", 8081, 8080),
  ]);
  async function expectBackends(port, wanted) {
    for (const family of FAMILIES) {
      const replies = await Promise.all(
        range(40).map(() => lab.probe("a3", "web", { family, port })),
      );
      assert.deepEqual(new Set(replies.map(({ who, port }) => `${who}:${port}`)), new Set(wanted));
    }
  }
  await expectBackends(80, ["a1:8080", "b1:8081"]);
  await expectBackends(81, ["a1:8081", "b1:8080"]);
  await lab.settle(slices("a1", 8081, 8080));
  await expectBackends(80, ["a1:8081", "b1:8081"]);
  await lab.settle(slices("b1", 8080, 8080));
  await expectBackends(80, ["a1:8081", "b1:8080"]);
});

Deno.test("ready endpoints come before those that serve while they terminate", async () => {
  const leaving = { host: "a2", ready: false, serving: true, terminating: true };
  const gone = { host: "b1", ready: false, serving: false, terminating: true };
  const starting = { host: "b2", ready: false, serving: false };
  const web = (...endpoints) => service("web", { endpoints });
  await using lab = await startLab(web("a1", leaving, gone, starting));
  await expectPackets(lab, [["a3", "web", "a1"]]);
  await lab.settle(web(leaving, gone, starting));
  await expectPackets(lab, [["a3", "web", "a2"]]);
  await lab.settle(web(gone, starting));
  await expectPackets(lab, [["a3", "web", "refused"]]);
  await lab.settle(web({ host: "b2", conditions: {} }, leaving));
  await expectPackets(lab, [["a3", "web", "b2"]]);
});

Deno.test("a Service with no endpoints refuses, even where something else listens", async () => {
  await using lab = await startLab(service("web", { endpoints: [], ...EXPOSED, ...everyProtocol }));
  await addDecoy(lab, [...EXPOSED.ingress, ...EXPOSED.externalIPs]);
  lab.listen("node-a", "10.250.0.10", EXPOSED.nodePort);
  lab.listen("node-a", "fd00:250::10", EXPOSED.nodePort);
  await expectPackets(lab, fromEveryone(FRONTENDS, "refused"), everyProtocol);
});

Deno.test("a wrong port or protocol of a cluster IP is refused", async () => {
  await using lab = await startLab(service("web", { endpoints: ["a1"], protocols: ["TCP"] }));
  await expectPackets(lab, fromEveryone(WEB, "refused", { port: 8080 }), everyProtocol);
  await expectPackets(lab, fromEveryone(WEB, "refused"), { protocols: ["udp", "sctp"] });
});

Deno.test("an unallocated address is dropped while it lies in a ServiceCIDR", async () => {
  const [inside, later] = [{ 4: "10.97.0.9", 6: "fd00:96::f009" }, {
    4: "10.112.0.9",
    6: "fd00:97::9",
  }];
  await using lab = await startLab();
  await addDecoy(lab, [...both(inside), ...both(later)]);
  const rows = (want) => [...fromEveryone([[inside]], "dropped"), ...fromEveryone([[later]], want)];
  await expectPackets(lab, rows("node-b"));
  const more = [
    serviceCidr("more", ["10.112.0.0/16", "fd00:97::/112"]),
    serviceCidr("overlapping", ["10.112.0.0/24", "fd00:97::/120"]),
  ];
  await lab.settle(more);
  await expectPackets(lab, rows("dropped"));
  await lab.remove(more);
  await lab.settle();
  await expectPackets(lab, rows("node-b"));
});

Deno.test("an open TCP connection outlives its endpoint and its Service", async () => {
  const web = (...endpoints) => service("web", { endpoints, ...EXPOSED });
  await using lab = await startLab(web("a1"));
  using open = new DisposableStack();
  const flows = fromEveryone(FRONTENDS).flatMap(([from, target, , via]) =>
    FAMILIES.map((family) => open.use(lab.open(from, target, { ...via, family })))
  );
  const answers = async () => [...new Set(await Promise.all(flows.map((flow) => flow.who())))];
  assert.deepEqual(await answers(), ["a1"]);
  for (const [objects, want] of [[web("b1"), "b1"], [web(), "refused"]]) {
    await lab.settle(objects);
    await expectPackets(lab, [["a3", "web", want]]);
    assert.deepEqual(await answers(), ["a1"]);
  }
  await lab.remove("web");
  await lab.settle();
  assert.deepEqual(await answers(), ["a1"]);
});

Deno.test("a changed port moves, and a deleted Service leaves nothing behind", async () => {
  await using lab = await startLab(service("web", { endpoints: ["b1", "b2"], ...EXPOSED }));
  await lab.settle(
    service("web", { endpoints: ["b1"], ports: ports({ port: 81, targetPort: 8080 }) }),
  );
  await expectPackets(lab, [
    ["a3", "web", "b1", { port: 81 }],
    ["a3", "web", "refused"],
    ["ext", "node-a", "refused", { port: EXPOSED.nodePort }],
  ]);
  await lab.remove("web");
  const traces = [clusterIp("web"), clusterIp("web", 6), "10.244.2.11", "fd00:244:0:2::11"];
  const mentions = (line) => traces.some((ip) => line.includes(`"${ip}"`));
  await until(async () => (await kernelRules()).filter(mentions), []);
});

Deno.test("headless, ExternalName and other proxies' Services are left alone", async () => {
  const theirs = { 4: "192.0.2.9", 6: "2001:db8::9" };
  const other = (labels) =>
    service("other", { endpoints: ["b2"], externalIPs: both(theirs), metadata: { labels } });
  await using lab = await startLab([
    other({ "service.kubernetes.io/service-proxy-name": "mesh" }),
    service("headless", { clusterIP: "None", endpoints: ["b2"], externalIPs: both(theirs) }),
    { ...service("alias")[0], spec: { type: "ExternalName", externalName: "db.example" } },
  ]);
  await addDecoy(lab, both(theirs));
  await expectPackets(lab, [["a3", theirs, "node-b"]]);
  assert.doesNotMatch((await kernelRules()).join(), /10\.244\.2\.12/);
  await lab.settle(other({}));
  await expectPackets(lab, [["a3", theirs, "b2"], ["a3", "other", "b2"]]);
});
