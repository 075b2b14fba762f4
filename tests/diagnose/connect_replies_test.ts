import assert from "node:assert/strict";
import { address, FAMILIES, service, startLab } from "../lab/mod.ts";
import { from, NET_ADMIN_ONLY, tried, viaClusterIp, viaNodePort } from "./connect.ts";

const local = (host) =>
  service("till", {
    endpoints: [{ host, nodeName: "node-a" }],
    nodePort: 30_080,
    externalTrafficPolicy: "Local",
  });

Deno.test("replies from an endpoint on the client's own LAN bypass the node", async () => {
  await using lab = await startLab([local("node-b")]);
  for (const family of FAMILIES) {
    const target = viaNodePort(family);
    for (const flags of [[], from("ext", family)]) {
      (await tried(lab, [target, ...flags], NET_ADMIN_ONLY))
        .failsAt("replies", "inferred", /bypass this node: both ends are on eth0.* to Cluster/);
    }
    assert.equal(await lab.connect("ext", "node-a", { family, port: 30_080 }), "timeout");
    (await tried(lab, [target, ...from("ext", family)], NET_ADMIN_ONLY))
      .failsAt("replies", "seen", /Conntrack has such connections/);
  }
  await lab.settle(service("till", { endpoints: ["node-b"], nodePort: 30_080 }));
  for (const family of FAMILIES) {
    assert.equal(await lab.connect("ext", "node-a", { family, port: 30_080 }), "node-b");
    (await tried(lab, [viaNodePort(family), ...from("ext", family)])).isClean();
  }
});

Deno.test("an endpoint on another link has no route back to the client through the node", async () => {
  await using lab = await startLab([local("a1")]);
  for (const family of FAMILIES) {
    const args = [viaNodePort(family), ...from("ext", family)];
    (await tried(lab, args, NET_ADMIN_ONLY)).isClean().has("replies", "passed", "seen");
    await lab.sh(
      "a1",
      `ip route add blackhole ${family === 4 ? "10.250.0.0/24" : "fd00:250::/64"}`,
    );
    (await tried(lab, args, NET_ADMIN_ONLY))
      .failsAt("replies", "seen", new RegExp(`not when asked from ${address("node-a", family)}`));
    assert.equal(await lab.connect("ext", "node-a", { family, port: 30_080 }), "timeout");
  }
});

Deno.test("with no clusterCIDR, a pod on another node answers an outside client directly", async () => {
  await using lab = await startLab([service("web", { endpoints: ["b1"] })], {
    config: { clusterCIDR: "" },
  });
  for (const family of FAMILIES) {
    const target = viaClusterIp("web", family);
    (await tried(lab, [target])).isClean();
    (await tried(lab, [target, ...from("a1", family)], NET_ADMIN_ONLY)).isClean();
    (await tried(lab, [target, ...from("ext", family)]))
      .failsAt("replies", "inferred", /Set clusterCIDR/);
    assert.equal(await lab.connect("ext", "web", { family }), "timeout");
  }
});

Deno.test("without br_netfilter, replies from a pod on the same bridge bypass the rules", async () => {
  await using lab = await startLab([service("web", { endpoints: ["a1"] })], { bridged: true });
  for (const family of FAMILIES) {
    const setting = `bridge-nf-call-ip${family === 6 ? 6 : ""}tables`;
    await lab.sh("node-a", `echo 0 >/proc/sys/net/bridge/${setting}`);
    (await tried(lab, [viaClusterIp("web", family)])).has("replies", "doubtful", "inferred");
    const args = [viaClusterIp("web", family), ...from("a2", family)];
    (await tried(lab, args, NET_ADMIN_ONLY)).failsAt("replies", "inferred", new RegExp(setting));
    (await tried(lab, args)).failsAt("replies", "seen", new RegExp(setting));
  }
});
