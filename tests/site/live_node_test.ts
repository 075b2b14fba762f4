/** What may look like the death of a node, and must not cost its pods their traffic. */
import assert from "node:assert/strict";
import { ask } from "../diagnose/helpers.ts";
import { address, FAMILIES, must, service, sharedApiServer, sleep, until } from "../lab/mod.ts";
import { MACS } from "../vip/lan.ts";
import {
  countSent,
  flowTo,
  heartbeat,
  ON_SITE,
  peersOf,
  pod,
  reaches,
  shops,
  startShop,
  stateIs,
  unplugged,
} from "./shop.ts";

const api = await sharedApiServer();
const SERVICES = [
  service("web", { endpoints: [pod("here", "a1"), pod("there", "b1")] }),
  service("lone", { endpoints: [pod("lone", "b2")] }),
];
const failures = (agent) => agent.metric("edgeproxy_peer_failures_total");

/** Gives the switch a rule for the frames that pass between hosts. The API server's do not. */
async function onSwitch(rule, set = "") {
  const chain = `chain forward { type filter hook forward priority 0; ${rule}; }`;
  await must(["nft", `table bridge switch { ${set} ${chain}; }`]);
  return { [Symbol.asyncDispose]: () => must(["nft", "delete table bridge switch"]) };
}

function firewall(lab, rule) {
  const chain = `chain in { type filter hook input priority 0; ${rule}; }`;
  return lab.sh(
    "node-b",
    `nft 'add table inet shut; delete table inet shut; table inet shut { ${chain}; }'`,
  );
}

Deno.test("with 20% loss no node is judged dead, whether or not its agent answers", async () => {
  await using lab = await startShop(SERVICES, { api });
  {
    await using _loss = await onSwitch("numgen random mod 5 0 drop");
    await sleep(15_000);
    await lab.peer.stop("SIGKILL");
    await sleep(5000);
    await firewall(lab, "tcp dport 10256 drop");
    await sleep(10_000);
  }
  assert.equal(await failures(lab.agent), 0);
  assert.equal(await lab.connect("a3", "lone"), "b2");
});

Deno.test("a blip breaks nothing", async () => {
  await using lab = await startShop(SERVICES, { api });
  using flow = await flowTo(lab, "b1", "a3", "web", { timeoutMs: 10_000 });
  await using _blips = await onSwitch(
    "ether saddr @away drop; ether daddr @away drop",
    "set away { type ether_addr; flags timeout; };",
  );
  // The blips fall at different times between two keepalives.
  for (const pauseMs of [1250, 1500, 1750, 2000]) {
    await must(["nft", `add element bridge switch away { ${MACS["node-b"]} timeout 1300ms }`]);
    assert.equal(await flow.who(), "b1");
    await sleep(pauseMs);
  }
  assert.deepEqual([await failures(lab.agent), await failures(lab.peer)], [0, 0]);
});

Deno.test("a firewall that rejects the health port, or drops all but ARP, costs nothing", async () => {
  await using lab = await startShop(SERVICES, { api });
  await lab.unbroken("a3", "lone", async () => {
    for (
      const rule of [
        "tcp dport 10256 reject with tcp reset",
        "tcp dport 10256 reject",
        "tcp dport 10256 reject with icmpx admin-prohibited",
        `ip saddr ${address("node-a")} drop`,
      ]
    ) {
      await firewall(lab, rule);
      await until(() => peersOf(lab.agent), []);
      await sleep(2000);
      await firewall(lab, "accept");
      await until(() => peersOf(lab.agent), ["node-b"]);
    }
  });
  assert.equal(await failures(lab.agent), 0);
});

Deno.test("a stall of this agent, of any length, is not blamed on a peer", async () => {
  await using lab = await startShop(SERVICES, { api });
  await firewall(lab, "tcp dport 10256 drop");
  await until(() => peersOf(lab.agent), []);
  for (const runMs of [0, 130, 370]) {
    await sleep(runMs);
    lab.agent.signal("SIGSTOP");
    await sleep(3000);
    lab.agent.signal("SIGCONT");
  }
  await sleep(1000);
  assert.equal(await failures(lab.agent), 0);
});

Deno.test("where ARP cannot tell, the kubelet's port does, or else its next report", async () => {
  await using lab = await startShop([shops("1", "1"), SERVICES], { api, flags: [ON_SITE] });
  await heartbeat(api, "node-b");
  for (const family of FAMILIES) {
    const entry = `${address("node-b", family)} lladdr ${MACS["node-b"]} dev eth0`;
    await lab.sh("node-a", `ip neighbour replace ${entry}`);
  }
  await firewall(lab, "tcp dport 10256 drop");
  await until(() => peersOf(lab.agent), []);
  await sleep(3000);
  assert.equal(await failures(lab.agent), 0);

  await firewall(lab, "tcp dport { 10250, 10256 } drop");
  await stateIs(lab, "down");
  await heartbeat(api, "node-b");
  await reaches(lab, "lone", ["b2"]);
  await lab.unbroken("a3", "lone", () => sleep(3000));
  assert.match(await lab.sh("node-a", "ip neighbour show nud permanent"), /^.+\n.+\n?$/);
});

Deno.test("a node that comes and goes is held down, and serves only where no other pod can", async () => {
  await using lab = await startShop(SERVICES, { api });
  // The last hold-down is 12 s, which leaves a busy machine time to look. It may miss the others.
  for (const state of ["up", /up|flapping/, /up|flapping/, "flapping"]) {
    {
      await using _off = await unplugged(lab, "node-b");
      await stateIs(lab, "down");
    }
    await stateIs(lab, state);
  }
  await reaches(lab, "lone", ["b2"]);
  assert.deepEqual(await lab.reached("a3", "web"), ["a1"]);
  await reaches(lab, "web", ["a1", "b1"]);
  assert.equal(await failures(lab.agent), 4);
});

Deno.test("a node that is back without its agent stays down until that or its kubelet reports", async () => {
  const onHost = service("host-network", { endpoints: [pod("host", "node-b")] });
  for (const report of [(lab) => lab.peer.start(), () => heartbeat(api, "node-b")]) {
    await using lab = await startShop([SERVICES, onHost], { api });
    await heartbeat(api, "node-b");
    {
      await using _off = await unplugged(lab, "node-b");
      await lab.peer.stop("SIGKILL");
      await stateIs(lab, "down");
    }
    await until(async () => (await ask(lab, { command: "status" })).concerns.join(), /is back on/);
    for (const name of ["lone", "host-network"]) {
      assert.equal(await lab.connect("a3", name), "refused");
    }
    await report(lab);
    await reaches(lab, "lone", ["b2"]);
    await reaches(lab, "host-network", ["node-b"]);
  }
});

Deno.test("with no timeout, a node that is back without its agent may still have rebooted", async () => {
  await using lab = await startShop(SERVICES, { api, flags: ["--peer-timeout=0"] });
  {
    await using _off = await unplugged(lab, "node-b");
    await lab.peer.stop("SIGKILL");
    await until(() => lab.agent.log(), /off the network/);
  }
  await reaches(lab, "lone", ["refused"]);
  await lab.peer.start();
  await reaches(lab, "lone", ["b2"]);
  assert.equal(await failures(lab.agent), 0);
});

Deno.test("the timeout can be lengthened or turned off, also while a node is away", async () => {
  await using lab = await startShop(SERVICES, { api, config: { edgeproxy: { peerTimeout: "0" } } });
  const set = (peerTimeout) => lab.agent.writeConfig({ edgeproxy: { peerTimeout } });
  await using _off = await unplugged(lab, "node-b");
  await until(() => lab.agent.log(), /off the network/);
  for (const next of ["1h", "10s"]) {
    await sleep(1500);
    assert.equal(await lab.fate("a3", "lone"), "sent on");
    set(next);
  }
  await reaches(lab, "lone", ["refused"]);
  const { code, output } = await lab.agent.run([...lab.agent.args, "--peer-timeout=1s"]);
  assert.equal(code, 2);
  assert.match(output, /--peer-timeout cannot be "1s".*from 3s to 576h, or 0/s);
});

Deno.test("while all is well a peer costs one keepalive a second, on one connection", async () => {
  await using lab = await startShop(SERVICES, { api });
  await sleep(2000);
  const connections = () => lab.sh("node-a", "ss -Htn state established dport 10256");
  const sent = await countSent(lab, `${address("node-b")} tcp dport 10256`);
  // The agents' first exchanges may last into the first measurement.
  await until(async () => {
    const [began, before, [earlier]] = [performance.now(), await connections(), await sent()];
    await sleep(5000);
    const packets = (await sent())[0] - earlier;
    const most = 1 + (performance.now() - began) / 1000;
    assert.ok(packets > 0 && packets <= most, `${packets} packets`);
    assert.equal(before.trim().split("\n").length, 1);
    assert.equal(await connections(), before);
    return true;
  });
  // The other end has a slow one, which finds the connections whose reset was lost.
  assert.match(
    await lab.sh("node-b", "ss -Htno state established sport 10256"),
    /keepalive,\d\dsec/,
  );
});
