/** Getting along with what else the host has: its ports, routes, rules and late addresses. */
import assert from "node:assert/strict";
import { address, clusterIp, service, startLab, until } from "../../lab/mod.ts";
import { addDecoy, EXPOSED, EXTERNAL, NODE_PORT, VIA_NODE_PORT } from "./expect.ts";

const web = (...endpoints) => service("web", { endpoints, ...EXPOSED });
const IPTABLES = { config: { mode: "iptables" } };

Deno.test("a program may listen on a NodePort's number, although localhost serves it", async () => {
  await using lab = await startLab(web("b1"), IPTABLES);
  await until(() => lab.connect("node-a", "127.0.0.1", VIA_NODE_PORT), "b1");
  assert.doesNotMatch(await lab.sh("node-a", "ss -Hltun"), new RegExp(`:${NODE_PORT}\\b`));
  lab.listen("node-a", "0.0.0.0", NODE_PORT);
  assert.equal(await lab.connect("node-a", "127.0.0.1", VIA_NODE_PORT), "b1");
});

Deno.test("in mode iptables a segment outside the window does not reset its connection", async () => {
  await using lab = await startLab(web("b1"), IPTABLES);
  // One of the two is far ahead of the window, wherever that is. The third try goes as it is.
  const spoil = (sequence) =>
    `add rule inet spoil out tcp sport 8080 tcp flags & psh == psh numgen inc mod 1000 0 ` +
    `counter tcp sequence set ${sequence} accept`;
  for (const family of [4, 6]) {
    using flow = lab.open("a3", "web", { family, timeoutMs: 10_000 });
    assert.equal(await flow.who(), "b1");
    await lab.sh(
      "b1",
      `nft 'flush ruleset; add table inet spoil
        add chain inet spoil out { type filter hook output priority 0; }
        ${spoil(0)}; ${spoil(2 ** 31)}'`,
    );
    assert.deepEqual([await flow.who(), await flow.who()], ["b1", "b1"]);
    assert.equal((await lab.sh("b1", "nft list ruleset")).match(/packets 1 /g).length, 2);
    await lab.sh("b1", "nft flush ruleset");
  }
});

Deno.test("with every address listed, one that is only a local route serves NodePorts", async () => {
  await using lab = await startLab(web("b1"), { config: { nodePortAddresses: ["0.0.0.0/0"] } });
  await lab.sh("node-a", "ip route add local 198.51.100.0/24 dev lo");
  for (const from of ["ext", "a3"]) {
    assert.equal(await lab.connect(from, "198.51.100.7", VIA_NODE_PORT), "b1");
  }
  assert.equal(await lab.connect("a3", "node-b", VIA_NODE_PORT), "refused");
});

Deno.test("an operator's exception works from an earlier priority, or by NOTRACK", async () => {
  await using lab = await startLab(web("a1"));
  await addDecoy(lab, [EXTERNAL[4]]);
  const reached = () => lab.connect("ext", EXTERNAL);
  await lab.sh("node-a", `iptables-nft -t nat -I PREROUTING -d ${EXTERNAL[4]} -j ACCEPT`);
  assert.equal(await reached(), "a1");

  await lab.sh("node-a", `iptables-nft -t raw -I PREROUTING -d ${EXTERNAL[4]} -j NOTRACK`);
  assert.equal(await reached(), "node-b");
  await lab.sh(
    "node-a",
    `iptables-nft -t raw -F
    nft 'add table ip site; add chain ip site early { type nat hook prerouting priority -110; }
      add rule ip site early ip daddr ${EXTERNAL[4]} dnat to ip daddr'`,
  );
  assert.equal(await reached(), "node-b");
});

Deno.test("AllowServiceExternalIPs=false leaves external IPs alone, and nothing else", async () => {
  const flags = ["--feature-gates=AllowServiceExternalIPs=false"];
  await using lab = await startLab(web("a1"), { flags });
  await addDecoy(lab, [EXTERNAL[4]]);
  assert.equal(await lab.connect("ext", EXTERNAL), "node-b");
  assert.equal(await lab.connect("ext", EXPOSED.ingress[0]), "a1");
});

Deno.test("IPv6 that comes after the start is served", async () => {
  await using lab = await startLab(web("b1"), { start: false });
  await lab.sh("node-a", "sysctl -w net.ipv6.conf.all.disable_ipv6=1");
  await lab.agent.start();
  assert.equal(await lab.sh("node-a", "nft list tables"), "table ip edgeproxy\n");
  await lab.unbroken("a3", "web", async () => {
    await lab.sh(
      "node-a",
      `sysctl -w net.ipv6.conf.all.disable_ipv6=0
      ip address add ${address("node-a", 6)}/64 dev eth0 nodad
      ip route add ::/0 via ${address("node-b", 6)}`,
    );
    await until(() => lab.connect("ext", clusterIp("web", 6), { timeoutMs: 200 }), "b1");
    assert.equal(await lab.connect("ext", "node-a", { ...VIA_NODE_PORT, family: 6 }), "b1");
  });
});
