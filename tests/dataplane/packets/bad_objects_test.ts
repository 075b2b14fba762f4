import assert from "node:assert/strict";
import {
  address,
  clusterIp,
  createdIn,
  FAMILIES,
  kernelRules,
  matchesRender,
  ports,
  service,
  slice,
  startLab,
  until,
} from "../../lab/mod.ts";
import { both, expectPackets, EXTERNAL, LB, NODE_PORT, VIA_NODE_PORT } from "./expect.ts";

const good = service("good", { endpoints: ["b2"] });
const GOOD = ["a3", "good", "b2"];
const linesWith = (lab, text) => lab.agent.log().split("\n").filter((line) => line.includes(text));

Deno.test("the longest legal names are served", async () => {
  const name = "s".repeat(63);
  const metadata = { namespace: "n".repeat(63) };
  const ports = [{ name: "p".repeat(63), protocol: "TCP", port: 80, targetPort: 8080 }];
  await using lab = await startLab([
    service(name, {
      metadata,
      ports,
      sessionAffinity: "ClientIP",
      ingress: both(LB),
      externalTrafficPolicy: "Local",
    }),
    FAMILIES.map((family) =>
      slice(name, ["a1"], {
        family,
        name: `${family}`.repeat(253),
        metadata,
        ports: [{ ...ports[0], targetPort: undefined, port: 8080 }],
      })
    ),
  ]);
  await expectPackets(lab, [["a3", name, "a1"], ["ext", LB, "a1"]], { protocols: ["tcp"] });
});

Deno.test("untidy source ranges admit whom they mean, and unusable ones nobody", async () => {
  const web = (loadBalancerSourceRanges) =>
    service("web", { endpoints: ["a1"], ingress: both(LB), loadBalancerSourceRanges });
  await using lab = await startLab([
    good,
    web([
      " 10.250.0.48/30 ",
      "10.250.0.50/32",
      "10.250.0.49/29",
      "10.250.0.49/29",
      "010.250.000.056/29",
      "FD00:250:0::51/124\t",
      "fd00:250::50/128",
      "nonsense",
    ]),
  ]);
  await expectPackets(lab, [GOOD, ["ext", LB, "a1"], ["a3", LB, "dropped"]]);
  await lab.settle(web(["10.250.0.0/33", "nonsense"]));
  await expectPackets(lab, [GOOD, ["ext", LB, "dropped"], ["a3", "web", "a1"]]);
  await lab.settle(web(["10.250.0.0/24"]));
  await expectPackets(lab, [["ext", LB, "a1"]], { families: [4] });
  await expectPackets(lab, [["ext", LB, "dropped"]], { families: [6] });
});

Deno.test("addresses are read as Kubernetes reads them, and those that cannot serve are left out", async () => {
  await using lab = await startLab([
    good,
    service("web", {
      externalIPs: ["192.0.2.010", "192.0.2.10", "2001:DB8:0::0010", "0.0.0.0", "nonsense"],
    }),
    slice("web", ["10.244.001.011", address("a1"), address("b1", 6), "999.1.1.1", "0.0.0.0"]),
    slice("web", ["FD00:244:0:1:0:0:0:0011", address("b1", 4)], { family: 6 }),
    service("four", {
      families: [4],
      endpoints: ["a2"],
      externalIPs: both(EXTERNAL),
      ingress: both(LB),
    }),
    slice("four", ["b1"], { family: 6 }),
  ]);
  await expectPackets(lab, [GOOD, ["a3", "web", "a1"], ["ext", {
    4: "192.0.2.10",
    6: "2001:db8::10",
  }, "a1"]]);
  await expectPackets(lab, [["ext", EXTERNAL, "a2"], ["ext", LB, "a2"]], { families: [4] });
  assert.equal(await lab.fate("ext", EXTERNAL, { family: 6 }), "sent on");
  await until(() => linesWith(lab, "999.1.1.1").length, 1);
});

Deno.test("a Service that repeats its own addresses and ports is served", async () => {
  const own = FAMILIES.map((family) => clusterIp("web", family));
  const twice = [...both(LB), ...both(LB)];
  const nodeAddresses = FAMILIES.map((family) => address("node-a", family));
  const same = ports({ port: NODE_PORT, nodePort: NODE_PORT, targetPort: 8080 });
  await using lab = await startLab([
    good,
    service("web", {
      endpoints: ["a1"],
      ingress: twice,
      externalIPs: [...twice, ...own, ...nodeAddresses],
      ports: [...same, ...same.map((port) => ({ ...port, name: `${port.name}-again` }))],
    }),
  ]);
  await expectPackets(lab, [
    GOOD,
    ...["web", LB, "node-a"].map((target) => ["ext", target, "a1", VIA_NODE_PORT]),
  ]);
});

Deno.test("slices with no ports, no endpoints, names or no Service add nothing", async () => {
  await using lab = await startLab([
    good,
    service("web", { endpoints: ["a1"] }),
    slice("web", ["b1"], { name: "no-ports", ports: [] }),
    slice("web", ["b1"], { name: "null-ports", ports: null }),
    slice("web", ["b1"], { name: "all-ports", ports: [{ name: "tcp", protocol: "TCP" }] }),
    slice("web", ["b1"], { name: "other-port", ports: [{ name: "other", port: 8080 }] }),
    { ...slice("web", [], { name: "null-endpoints" }), endpoints: null },
    slice("web", ["db.example"], { name: "names", addressType: "FQDN" }),
    slice("web", ["b1"], { name: "unlabelled", metadata: { labels: {} } }),
    slice("web", ["b1"], { name: "elsewhere", metadata: { namespace: "other" } }),
    slice("nobody", ["b1"]),
  ]);
  await expectPackets(lab, [GOOD, ["a3", "web", "a1"]]);
});

Deno.test("an address that a ready and a terminating pod share is ready, in either order", async () => {
  const old = { host: "a1", ready: false, serving: false, terminating: true };
  await using lab = await startLab([
    service("first", { endpoints: ["a1", old, "b1"] }),
    service("last", { endpoints: [old, "a1", "b1"] }),
    service("apart", { endpoints: ["a1", "b1"] }),
    FAMILIES.map((family) =>
      ["a", "z"].map((name) => slice("apart", [old], { family, name: name + family }))
    ),
  ]);
  await expectPackets(lab, ["first", "last", "apart"].map((name) => ["a3", name, "a1 b1"]));
});

Deno.test("a slice that is relabelled leaves one Service and joins the other", async () => {
  const roaming = (owner) =>
    FAMILIES.map((family) => slice(owner, ["b1"], { family, name: `roaming-${family}` }));
  await using lab = await startLab([
    service("old"),
    service("new", { endpoints: ["a1"] }),
    roaming("old"),
  ]);
  await expectPackets(lab, [["a3", "old", "b1"], ["a3", "new", "a1"]]);
  await lab.settle(roaming("new"));
  await expectPackets(lab, [["a3", "old", "refused"], ["a3", "new", "a1 b1"]]);
});

for (const order of ["oldest", "newest"]) {
  Deno.test(`a contested address goes to the oldest Service, when the ${order} arrives first`, async () => {
    const claim = (name, year, host, fields) =>
      service(name, {
        endpoints: [host],
        metadata: createdIn(year),
        nodePort: NODE_PORT,
        ...fields,
      });
    const claims = [
      claim("z-oldest", 2020, "a1", { externalIPs: both(LB) }),
      claim("a-middle", 2021, "a2", { ingress: both(LB) }),
      claim("m-newest", 2022, "b1", { externalIPs: both(LB) }),
    ];
    await using lab = await startLab();
    for (const each of order === "oldest" ? claims : claims.toReversed()) await lab.settle(each);
    const expectWinner = (who) =>
      expectPackets(lab, [["ext", LB, who], ["ext", "node-a", who, VIA_NODE_PORT], [
        "a3",
        "m-newest",
        "b1",
      ]]);

    await expectWinner("a1");
    const logged = linesWith(lab, "m-newest").length;
    assert.ok(logged > 0, lab.agent.log());
    await lab.settle(claim("m-newest", 2022, "b2", { externalIPs: both(LB) }));
    await lab.settle(claims[2]);
    assert.equal(linesWith(lab, "m-newest").length, logged, "a problem is logged once");

    for (const [name, next] of [["z-oldest", "a2"], ["a-middle", "b1"]]) {
      await lab.remove(name);
      await lab.settle();
      await expectWinner(next);
    }
    await matchesRender(lab);
  });
}

Deno.test("of two Services of one age, the same one wins in either order of arrival", async () => {
  const twins = [["one", "a1"], ["other", "b1"]].map(([name, host]) =>
    service(name, { endpoints: [host], externalIPs: both(LB), metadata: createdIn(2020) })
  );
  const winners = [];
  for (const order of [twins, twins.toReversed()]) {
    await using lab = await startLab(order[0]);
    await lab.settle(order[1]);
    for (const family of FAMILIES) winners.push(...await lab.reached("ext", LB, { family }));
  }
  assert.match(winners.join(), /^([ab]1),\1,\1,\1$/);
});

Deno.test("a cluster IP beats an older claim, which takes over when it goes", async () => {
  const externalIPs = FAMILIES.map((family) => clusterIp("web", family));
  await using lab = await startLab(
    service("thief", { endpoints: ["b1"], externalIPs, metadata: createdIn(2020) }),
  );
  await lab.settle(service("web", { endpoints: ["a1"], metadata: createdIn(2024) }));
  await expectPackets(lab, [["a3", "web", "a1"], ["ext", "web", "a1"], ["a3", "thief", "b1"]]);
  await lab.settle(service("web", { endpoints: [], metadata: createdIn(2024) }));
  await expectPackets(lab, [["a3", "web", "refused"]]);
  await lab.remove("web");
  await lab.settle();
  await expectPackets(lab, [["a3", "web", "b1"]]);
});

Deno.test("names and annotations reach nftables, the log and the metrics only as text", async () => {
  const text = 'x" }\nforged line; flush ruleset; \\ $x @y \u001b[31m';
  const ports = [{ name: text, protocol: "TCP", port: 80, targetPort: 8080 }];
  await using lab = await startLab(good);
  await lab.sh("node-a", "nft add table ip bystander");
  await lab.settle(service("web", {
    ports,
    endpoints: [{ host: "a1", nodeName: text }],
    externalIPs: [text],
    metadata: { annotations: { [text]: text } },
  }));
  await expectPackets(lab, [GOOD, ["a3", "web", "a1"]], { protocols: ["tcp"] });

  // A name that the API server would refuse may be served or refused, but it must do no harm.
  const logged = lab.agent.log().length;
  const odd = service(text, { endpoints: ["a2"], externalIPs: ["nonsense"] });
  Deno.writeTextFileSync(
    `${lab.manifests}/odd.json`,
    JSON.stringify({ apiVersion: "v1", kind: "List", items: odd }),
  );
  await lab.settle();
  await until(() => lab.agent.log().slice(logged), /forged|odd\.json/);
  await expectPackets(lab, [GOOD]);
  assert.match(await lab.sh("node-a", "nft list tables"), /bystander/);
  assert.ok((await kernelRules()).length > 0);
  for (const output of [lab.agent.log(), await lab.agent.metrics()]) {
    assert.doesNotMatch(output, /^forged/m);
    assert.ok(!output.includes("\u001b"));
  }
});
