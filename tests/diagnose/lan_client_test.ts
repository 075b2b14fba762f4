import assert from "node:assert/strict";
import { address, clusterIp, FAMILIES, lanAddress, service, startLab, until } from "../lab/mod.ts";
import { ANNOUNCE, balancer, serves, startLan, statusOf, VIP } from "../vip/lan.ts";
import { from, tried } from "./connect.ts";
import { command } from "./helpers.ts";

const fromLan = (family, name = "web") => [name, ...from("ext", family)];

async function traced(lab, args, fails) {
  const report = await command(lab, ["explain", ...args, "-o", "json"], 0);
  assert.equal(Boolean(report.clientFails), fails);
  return report;
}

/** Waits until both VIPs are as `isWanted` says, in the agent's status. */
const vipsAre = (agent, isWanted) =>
  until(async () => (await statusOf(agent)).announced?.filter(isWanted).length, 2);

Deno.test("a LAN client is traced through its own site's VIP, and its source ranges", async () => {
  const fleet = Array.from({ length: 200 }, (_, i) => [`10.9.${i}.200`, `fd00:9:${i + 1}::200`]);
  const web = (more) => balancer(["a1"], { ingress: [...fleet.flat(), VIP[4], VIP[6]], ...more });
  await using lab = await startLab([web()], ANNOUNCE);
  await serves(lab, "a1");
  for (const family of FAMILIES) {
    const { connection, outcome } = await traced(lab, fromLan(family), false);
    assert.deepEqual([connection.address, outcome], [VIP[family], "forwarded"]);
    (await tried(lab, fromLan(family))).isClean()
      .has("address", "passed", "inferred", /This node answers/);
    assert.equal((await traced(lab, fromLan(family, "web:81"), true)).outcome, "refused");
  }
  (await tried(lab, ["web"])).isClean().has("address", "passed", "inferred", /This node answers/);

  await lab.settle(web({ loadBalancerSourceRanges: ["10.250.0.0/27", "fd00:250::/123"] }));
  for (const family of FAMILIES) {
    assert.equal(await lab.fate("ext", VIP, { family }), "dropped");
    assert.equal((await traced(lab, fromLan(family), true)).outcome, "dropped");
    (await tried(lab, fromLan(family))).failsAt("rules", "inferred", /loadBalancerSourceRanges/);
  }
  (await tried(lab, ["web", ...from("a2", 4)])).isClean();
  assert.equal((await traced(lab, [`${VIP[4]}:80`, ...from("ext", 4)], false)).outcome, "dropped");
});

Deno.test("a LAN client fails on a pending address, and otherwise uses a NodePort or cluster IP", async () => {
  const local = { externalTrafficPolicy: "Local" };
  await using lab = await startLab([
    balancer(["a1"], { ingress: [], nodePort: 30_080 }),
    service("inner", { endpoints: ["a1"] }),
    service("port", { endpoints: ["b1"], nodePort: 30_081 }),
    service("far", { endpoints: ["b1"], nodePort: 30_082, ...local }),
  ], ANNOUNCE);
  for (const family of FAMILIES) {
    await traced(lab, fromLan(family), true);
    (await tried(lab, fromLan(family))).failsAt("address", "inferred", /is pending.*:30080/);
    const inner = await traced(lab, fromLan(family, "inner"), false);
    assert.equal(inner.connection.address, clusterIp("inner", family));

    assert.equal(await lab.connect("ext", "node-a", { family, port: 30_081 }), "b1");
    const { connection } = await traced(lab, fromLan(family, "port"), false);
    assert.deepEqual([connection.address, connection.port], [address("node-a", family), 30_081]);
    (await tried(lab, fromLan(family, "port"))).isClean();

    assert.equal(await lab.fate("ext", "node-a", { family, port: 30_082 }), "dropped");
    (await tried(lab, fromLan(family, "far"))).failsAt(
      "rules",
      "inferred",
      /No endpoint on node-a/,
    );
  }
  assert.match(
    (await command(lab, ["explain", ...fromLan(4)], 0)).text,
    /to default\/web .*pending/,
  );
});

Deno.test("a backup names the active node, and a VIP with none fails", async () => {
  const web = (endpoints, more) => balancer(endpoints, { externalTrafficPolicy: "Local", ...more });
  await using lab = await startLan([web(["a1"])]);
  const backup = { agent: lab.peer };
  await serves(lab, "a1");
  await vipsAre(lab.peer, ({ state }) => state === "standby");
  for (const family of FAMILIES) {
    const { outcome, mend } = await traced(backup, fromLan(family), false);
    assert.equal(outcome, "elsewhere");
    assert.match(mend, /Run this command on node-a/);
    const report = await tried(backup, fromLan(family));
    assert.ok(report.ok);
    report.has("client", "doubtful", "inferred", /Run this command on node-a/);
    report.has("address", "passed", "seen", /02:00:00:00:00:10/);
  }

  await lab.settle(web(["a1"], { loadBalancerSourceRanges: ["10.250.0.0/27"] }));
  await until(() => traced(backup, fromLan(4), true));
  (await tried(backup, fromLan(4))).failsAt("rules", "inferred", /source ranges/);

  await lab.settle(web([]));
  await vipsAre(lab.agent, ({ state }) => state === "unheld");
  for (const family of FAMILIES) {
    await traced(lab, fromLan(family), true);
    (await tried(lab, fromLan(family))).failsAt("address", "inferred", /no active node.* selector/);
  }
});

Deno.test("a LAN client fails on an address that another host has, or that none has", async () => {
  const externalIPs = FAMILIES.map((family) => lanAddress(201, family));
  await using lab = await startLab([
    balancer(["a1"]),
    service("till", { endpoints: ["a1"], externalIPs, nodePort: 30_080 }),
  ], { start: false });
  await lab.sh(
    "node-b",
    `ip address add ${VIP[4]} dev eth0; ip address add ${VIP[6]} dev eth0 nodad`,
  );
  await lab.agent.start(ANNOUNCE);
  await vipsAre(lab.agent, ({ problem }) => problem?.reason === "AddressInUse");
  for (const family of FAMILIES) {
    await traced(lab, fromLan(family), true);
    (await tried(lab, fromLan(family))).failsAt(
      "address",
      "inferred",
      /in use by 02:00:00:00:00:11/,
    );
    (await tried(lab, fromLan(family, "till")))
      .failsAt("address", "seen", /Nothing answers .* the external IP/);
  }
});

Deno.test("a node without --announce does not vouch for a VIP", async () => {
  await using lab = await startLab([balancer(["a1"])]);
  assert.equal((await traced(lab, fromLan(4), false)).outcome, "elsewhere");
  (await tried(lab, fromLan(4))).failsAt("address", "seen", /without --announce/);
});
