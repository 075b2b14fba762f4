import assert from "node:assert/strict";
import { POD_BRIDGE, POD_INTERFACE_PREFIX, service, startLab } from "../../lab/mod.ts";
import {
  ALL_PROTOCOLS,
  both,
  expectPackets,
  EXPOSED,
  fromEveryone,
  FRONTENDS,
  GATEWAY,
  LB,
  OUTER_FRONTENDS,
  UPLINK,
} from "./expect.ts";

Deno.test("a pod keeps its address on a cluster IP, and all else is masqueraded", async () => {
  const scope = { protocols: ALL_PROTOCOLS };
  await using lab = await startLab([
    service("web", { endpoints: ["b1"], ...EXPOSED, ...scope }),
    service("near", { endpoints: ["a1"], ...scope }),
  ]);
  await expectPackets(lab, [
    ["a3", "web", "b1", { seenAs: "a3" }],
    ["a3", "near", "a1", { seenAs: "a3" }],
    ["ext", "web", "b1", { seenAs: UPLINK }],
    ["ext", "near", "a1", { seenAs: GATEWAY }],
    ["node-a", "web", "b1", { seenAs: UPLINK }],
    ...fromEveryone(OUTER_FRONTENDS, "b1", { seenAs: UPLINK }),
    ["ext", "a1", "a1", { port: 8080, seenAs: "ext" }],
    ["a3", "b1", "b1", { port: 8080, seenAs: "a3" }],
  ], scope);
});

for (const bridged of [false, true]) {
  Deno.test(`a ${bridged ? "bridged" : "routed"} pod reaches itself through its Service`, async () => {
    await using lab = await startLab([
      service("web", { endpoints: ["a1"], ...EXPOSED, externalTrafficPolicy: "Local" }),
      service("nameless", { endpoints: [{ host: "a1", nodeName: undefined }] }),
      service("misplaced", { endpoints: [{ host: "a1", nodeName: "node-b" }] }),
      service("sticky", { endpoints: ["a1"], sessionAffinity: "ClientIP" }),
      service("pair", { endpoints: ["a1", "a2"] }),
    ], { bridged });
    const frontends = [...FRONTENDS, ["nameless"], ["misplaced"], ["sticky"]];
    await expectPackets(lab, [
      ...frontends.map(([target, via]) => ["a1", target, "a1", { ...via, seenAs: GATEWAY }]),
      ...frontends.map(([target, via]) => ["a2", target, "a1", { ...via, seenAs: "a2" }]),
      ["a1", "pair", "a1 a2"],
    ]);
  });
}

Deno.test("bridged pods get every kind of answer", async () => {
  await using lab = await startLab([
    service("web", { endpoints: ["a1", "a2", "b1"], ...EXPOSED }),
    service("empty", { endpoints: [] }),
  ], { bridged: true });
  await expectPackets(lab, [
    ...fromEveryone(FRONTENDS, "a1 a2 b1"),
    ...fromEveryone([["empty"], ["web", { port: 81 }]], "refused"),
  ]);
});

Deno.test("an endpoint on the host's network is reached from everywhere", async () => {
  await using lab = await startLab([
    service("web", { endpoints: ["node-a"], ...EXPOSED }),
    service("far", { endpoints: ["node-b"] }),
  ]);
  await expectPackets(lab, [
    ...fromEveryone(FRONTENDS, "node-a"),
    ...fromEveryone([["far"]], "node-b"),
    ["a3", "web", "node-a", { seenAs: "a3" }],
  ]);
});

Deno.test("masqueradeAll hides pods too, but not the clients of a Local balancer", async () => {
  await using lab = await startLab([
    service("web", { endpoints: ["b1"] }),
    service("local", { endpoints: ["a1"], ingress: both(LB), externalTrafficPolicy: "Local" }),
  ], { config: { nftables: { masqueradeAll: true } } });
  await expectPackets(lab, [
    ...fromEveryone([["web"]], "b1", { seenAs: UPLINK }),
    ["ext", LB, "a1", { seenAs: "ext" }],
    ["a3", "b1", "b1", { port: 8080, seenAs: "a3" }],
  ]);
});

// `stray` is an address of the cluster's range, outside this node's, that `ext` sends from.
const STRAY = { 4: "10.244.9.9", 6: "fd00:244:0:9::9" };
const DETECTIONS = {
  ClusterCIDR: { strayIsPod: true },
  NodeCIDR: {},
  BridgeInterface: { bridged: true, detectLocal: { bridgeInterface: POD_BRIDGE } },
  InterfaceNamePrefix: { detectLocal: { interfaceNamePrefix: POD_INTERFACE_PREFIX } },
};

for (const [detectLocalMode, { bridged, detectLocal, strayIsPod }] of Object.entries(DETECTIONS)) {
  Deno.test(`detectLocalMode ${detectLocalMode} tells pods from outside clients`, async () => {
    await using lab = await startLab([
      service("near", { endpoints: ["a1"] }),
      service("local", {
        endpoints: ["a1", "a2"],
        ingress: both(LB),
        externalTrafficPolicy: "Local",
      }),
    ], { bridged, config: { detectLocalMode, detectLocal } });
    await lab.addAddresses("ext", both(STRAY));
    await expectPackets(lab, [
      ["a3", "near", "a1", { seenAs: "a3" }],
      ["a1", "near", "a1", { seenAs: GATEWAY }],
      ["ext", "near", "a1", { seenAs: GATEWAY }],
      ["ext", "near", "a1", { source: STRAY, seenAs: strayIsPod ? STRAY : GATEWAY }],
      ["ext", LB, "a1 a2", { seenAs: "ext" }],
    ]);
    await lab.settle(
      service("local", { endpoints: ["b1"], ingress: both(LB), externalTrafficPolicy: "Local" }),
    );
    await expectPackets(lab, [["a3", LB, "b1", { seenAs: "a3" }], ["node-a", LB, "b1"], [
      "ext",
      LB,
      "dropped",
    ]]);
  });
}

Deno.test("with no clusterCIDR, nobody is taken for a pod or for an outsider", async () => {
  await using lab = await startLab([
    service("near", { endpoints: ["a1"] }),
    service("local", { endpoints: ["b1"], ingress: both(LB), externalTrafficPolicy: "Local" }),
  ], { config: { clusterCIDR: "" } });
  await expectPackets(lab, [
    ["a3", "near", "a1", { seenAs: "a3" }],
    ["ext", "near", "a1", { seenAs: "ext" }],
    ["a1", "near", "a1", { seenAs: GATEWAY }],
    ["a3", LB, "dropped"],
    ["node-a", LB, "b1"],
  ]);
});

/** Another program's table, which marks each packet and notes the marks further on. */
const markWatcher = (mark) =>
  `table inet watcher {
  set midway { type mark; flags dynamic; }
  set leaving { type mark; flags dynamic; }
  set connections { type mark; flags dynamic; }
  chain arrive { type filter hook prerouting priority -150; meta mark set ${mark}; }
  chain pass { type filter hook forward priority 0; add @midway { meta mark }; }
  chain leave {
    type filter hook postrouting priority 200;
    ct status dnat add @leaving { meta mark } add @connections { ct mark };
  }
}`;

for (const masqueradeBit of [undefined, 0, 31]) {
  Deno.test(`of the mark, only masquerade bit ${masqueradeBit ?? "14, the default,"} is touched`, async () => {
    const bit = 2 ** (masqueradeBit ?? 14);
    await using lab = await startLab([
      service("web", { endpoints: ["b1"], ...EXPOSED }),
      service("sticky", { endpoints: ["a1", "a2"], sessionAffinity: "ClientIP" }),
    ], { config: { nftables: { masqueradeBit } } });
    async function marksIn(set) {
      const { nftables } = JSON.parse(
        await lab.sh("node-a", `nft -j list set inet watcher ${set}`),
      );
      return nftables[1].set.elem.sort((a, b) => a - b);
    }

    for (const others of [0, 0xffffffff - bit]) {
      await lab.sh("node-a", "nft -f -", { stdin: markWatcher(others) });
      await expectPackets(lab, [
        ["a3", "web", "b1", { seenAs: "a3" }],
        ["ext", "web", "b1", { seenAs: UPLINK }],
        ["ext", LB, "b1", { seenAs: UPLINK }],
      ]);
      for (const family of [4, 6]) {
        assert.match(await lab.connect("a1", "sticky", { family }), /^a[12]$/);
      }
      assert.deepEqual(await marksIn("midway"), [others, others + bit]);
      assert.deepEqual(await marksIn("leaving"), [others]);
      assert.deepEqual(await marksIn("connections"), [0]);
      await lab.sh("node-a", "nft delete table inet watcher");
    }

    // Other programs set the bit to have their own packets masqueraded.
    await lab.sh("node-a", "nft -f -", { stdin: markWatcher(bit) });
    await expectPackets(lab, [["a3", "b1", "b1", { port: 8080, seenAs: UPLINK }]]);
  });
}
