import assert from "node:assert/strict";
import { address, CLUSTER_CIDRS, FAMILIES, service, startLab } from "../lab/mod.ts";
import { from, NET_ADMIN_ONLY, tried, viaClusterIp, viaNodePort } from "./connect.ts";

const objects = () => [
  service("web", { endpoints: ["a1"], nodePort: 30_080 }),
  service("host", { endpoints: ["node-a"], nodePort: 30_081 }),
];
const REPLIES = "-m conntrack --ctstate ESTABLISHED,RELATED -j ACCEPT";

/** Each firewall has a drop policy, but accepts replies, loopback and NDP, as real ones do. */
function firewalls(family, hook) {
  const chain = hook.toUpperCase();
  const iptables = (program) => ({
    name: new RegExp(`${program}'s ${chain} chain \\(filter\\)`),
    install: [`-P ${chain} DROP`, `-A ${chain} ${REPLIES}`, `-A ${chain} -i lo -j ACCEPT`]
      .concat(`-A ${chain} -i docker0 -j ACCEPT`, `-A ${chain} -p 58 -j ACCEPT`)
      .map((rule) => `${program} ${rule}`).join("\n"),
    clear: `${program} -P ${chain} ACCEPT; ${program} -F`,
  });
  return [
    {
      name: /chain inet wall guard/,
      install:
        `nft 'table inet wall { chain guard { type filter hook ${hook} priority 0; policy drop
        ct state established,related accept; iif lo accept; meta l4proto 58 accept; }; }'`,
      clear: "nft delete table inet wall",
    },
    ...["nft", "legacy"].map((kind) => iptables(`ip${family === 6 ? 6 : ""}tables-${kind}`)),
  ];
}

for (const [hook, name, port] of [["forward", "web", 30_080], ["input", "host", 30_081]]) {
  Deno.test(`a policy of drop at ${hook} is named, and its fix works`, async () => {
    await using lab = await startLab(objects());
    for (const family of FAMILIES) {
      const till = () => lab.connect("ext", "node-a", { family, port, timeoutMs: 300 });
      const fromTill = [viaNodePort(family, port), ...from("ext", family)];
      for (const firewall of firewalls(family, hook)) {
        await lab.sh("node-a", firewall.install);
        assert.equal(await till(), "timeout");
        const report = await tried(lab, [viaClusterIp(name, family)], NET_ADMIN_ONLY);
        report.failsAt("firewall", "inferred", firewall.name);
        report.has("service", "passed", "seen");
        if (firewall.clear.startsWith("nft")) {
          (await tried(lab, [viaClusterIp(name, family), ...from("a2", family)]))
            .failsAt("firewall", "seen", firewall.name);
        }
        const { commands } = (await tried(lab, fromTill)).failsAt(
          "firewall",
          "inferred",
          firewall.name,
        );
        await lab.sh("node-a", commands.join("\n"));
        assert.match(await till(), /^(a1|node-a)$/);
        (await tried(lab, fromTill)).isClean();
        await lab.sh("node-a", firewall.clear);
      }
    }
  });
}

Deno.test("a policy of drop that accepts the pods' range raises no alarm", async () => {
  await using lab = await startLab(objects());
  for (const [i, family] of FAMILIES.entries()) {
    const add = (rule) => lab.sh("node-a", `ip${family === 6 ? 6 : ""}tables-nft ${rule}`);
    await add("-P FORWARD DROP");
    for (const end of ["-s", "-d"]) await add(`-A FORWARD ${end} ${CLUSTER_CIDRS[i]} -j ACCEPT`);
    assert.equal(await lab.connect("ext", "node-a", { family, port: 30_080 }), "a1");
    (await tried(lab, [viaClusterIp("web", family)], NET_ADMIN_ONLY)).isClean();
    (await tried(lab, [viaNodePort(family)], NET_ADMIN_ONLY)).isClean();

    // A rule that cannot be evaluated makes the step doubtful, until a pod's real packets settle
    // it.
    await add("-F FORWARD");
    await add("-A FORWARD -m mark ! --mark 1 -j ACCEPT");
    const report = await tried(lab, [viaNodePort(family)]);
    report.has("firewall", "doubtful", "inferred", /may drop/);
    assert.ok(report.ok);
    (await tried(lab, [viaClusterIp("web", family), ...from("a2", family)])).isClean();
  }
});

Deno.test("an input chain that drops replies, or NDP, is named", async () => {
  await using lab = await startLab(objects());
  await lab.sh(
    "node-a",
    `nft 'table inet wall { chain guard { type filter hook input priority 0; policy drop
      meta l4proto 58 accept; }; }'`,
  );
  const fixes = await Promise.all(FAMILIES.map(async (family) => {
    const report = await tried(lab, [viaNodePort(family), ...from("ext", family)]);
    report.has("firewall", "doubtful", "seen", /client's replies are forwarded/);
    assert.ok(report.ok);
    assert.equal(await lab.connect("ext", "node-a", { family, port: 30_080 }), "a1");
    return (await tried(lab, [viaClusterIp("web", family)]))
      .failsAt("firewall", "seen", /replies of .* reach this node.* inet wall guard/).commands;
  }));
  await lab.sh("node-a", "nft flush chain inet wall guard; ip -6 neighbour flush all");
  await lab.sh("node-a", fixes[0].join("\n"));
  (await tried(lab, [viaClusterIp("web", 4)])).isClean();

  const { commands } = (await tried(lab, [viaClusterIp("web", 6)]))
    .failsAt("firewall", "seen", new RegExp(`NDP is answered by ${address("a1", 6)}.* wall guard`));
  await lab.sh("node-a", commands.join("\n"));
  (await tried(lab, [viaClusterIp("web", 6)])).isClean();
});

Deno.test("an input chain that drops everything stops the node's own connection too", async () => {
  await using lab = await startLab(objects());
  await lab.sh("node-a", "iptables-nft -P INPUT DROP; ip6tables-nft -P INPUT DROP");
  await Promise.all(FAMILIES.map(async (family) => {
    (await tried(lab, [viaClusterIp("host", family)]))
      .failsAt("firewall", "seen", /INPUT chain .* drops connections from .*this node/);
  }));
});
