import assert from "node:assert/strict";
import { address, FAMILIES, lanAddress, service, startLab, until } from "../lab/mod.ts";
import { podCidr } from "../lab/topology.ts";
import { ANNOUNCE, balancer, serves, statusOf, VIP } from "../vip/lan.ts";
import { from, tried, viaNodePort } from "./connect.ts";
import { prepare, problems } from "./doctor.ts";

const FILTER =
  "sysctl -w net.bridge.bridge-nf-call-iptables=1 net.bridge.bridge-nf-call-ip6tables=1";

/** Starts a lab in which node-a's eth0 is a port of br0, which has the node's addresses. */
async function startBridgedUplink(objects, options) {
  const lab = await startLab(objects, { ...options, start: false });
  try {
    await prepare(lab);
    await lab.sh(
      "node-a",
      [
        "ip link add br0 address 02:00:00:00:00:10 up type bridge mcast_snooping 0",
        "ip address flush dev eth0",
        "ip link set eth0 master br0",
        `ip address add ${address("node-a", 4)}/24 dev br0`,
        `ip address add ${address("node-a", 6)}/64 dev br0 nodad`,
        ...FAMILIES.flatMap((family) => [
          `ip route replace default via ${lanAddress(1, family)} dev br0`,
          `ip route replace ${podCidr("node-b", family)} via ${address("node-b", family)} dev br0`,
        ]),
        FILTER,
      ].join("\n"),
    );
    for (const family of FAMILIES) {
      await until(() => lab.connect("node-a", "b1", { family, port: 8080 }), "b1");
    }
    await lab.agent.start(options);
    return lab;
  } catch (error) {
    await lab.close();
    throw error;
  }
}

const concernsAre = (lab, pattern, count) =>
  until(
    async () => (await statusOf(lab.agent)).concerns.filter((each) => pattern.test(each)).length,
    count,
    { withinMs: 60_000 },
  );

Deno.test("a filtered bridge on the uplink is named, and the commands that are given cure it", async () => {
  const objects = [balancer(["b1"], { nodePort: 30_080 }), service("near", { endpoints: ["a1"] })];
  await using lab = await startBridgedUplink(objects, { ...ANNOUNCE, bridged: true });
  await until(async () => (await statusOf(lab.agent)).announced?.map(({ state }) => state), [
    "held",
    "held",
  ]);
  for (const family of FAMILIES) {
    assert.equal(await lab.connect("ext", "node-a", { family, port: 30_080 }), "timeout");
    assert.equal(await lab.connect("ext", VIP, { family }), "timeout");
    for (const args of [["web", ...from("ext", family)], [viaNodePort(family)]]) {
      (await tried(lab, args)).failsAt("forwarding", "inferred", /bridge br0.* cni0 .*sysctl -w/);
    }
    (await tried(lab, ["web", ...from("a1", family)])).isClean();
  }
  await concernsAre(lab, /br_netfilter filters/, 2);

  const found = await problems(lab);
  assert.deepEqual(found.map(({ check }) => check), ["bridged-uplink", "bridged-uplink"]);
  assert.ok(found.every((each) => !("families" in each)));
  await lab.sh("node-a", found.flatMap(({ commands }) => commands).join("\n"));
  assert.equal((await lab.agent.run(["setup", ...lab.agent.args])).code, 0);

  await serves(lab, "b1");
  for (const family of FAMILIES) {
    await until(() => lab.connect("ext", "node-a", { family, port: 30_080 }), "b1");
    await until(() => lab.connect("a2", "near", { family }), "a1");
    (await tried(lab, ["web", ...from("ext", family)])).isClean();
    (await tried(lab, ["near", ...from("a2", family)], {
      wrapper: ["setpriv", "--bounding-set=-sys_admin"],
    })).isClean();
  }
  assert.deepEqual(await problems(lab), []);
  await concernsAre(lab, /./, 0);

  await lab.sh("node-a", "ip link set br0 type bridge nf_call_ip6tables 1");
  assert.deepEqual((await problems(lab)).map(({ commands }) => commands), [
    ["ip link set br0 type bridge nf_call_ip6tables 0"],
  ]);
});

Deno.test("it raises no alarm unless outside clients are sent back out by that bridge", async () => {
  const port = (endpoints, more) => service("web", { endpoints, nodePort: 30_080, ...more });
  await using lab = await startBridgedUplink([
    port(["a1", "node-a"]),
    service("inner", { endpoints: ["node-b"] }),
  ]);
  const isQuiet = async () => {
    assert.deepEqual(await problems(lab), []);
    (await tried(lab, ["web", ...from("ext", 4)])).isClean();
  };
  await isQuiet();
  await lab.settle(port(["a1", "b1"], { externalTrafficPolicy: "Local" }));
  await isQuiet();

  await lab.settle(port(["b1"], { families: [4] }));
  assert.equal((await problems(lab)).length, 1);
  // A link of its own stands in for an overlay's tunnel.
  await lab.sh(
    "node-a",
    `ip link add overlay up type veth peer name overlay netns node-b
    ip address add 10.251.0.1/30 dev overlay`,
  );
  await lab.sh("node-b", "ip link set overlay up; ip address add 10.251.0.2/30 dev overlay");
  await lab.sh("node-a", `ip route replace ${podCidr("node-b")} via 10.251.0.2`);
  await until(() => lab.connect("ext", "node-a", { port: 30_080 }), "b1");
  await isQuiet();
});

Deno.test("forwarding that is off on the clients' interface alone is reported", async () => {
  await using lab = await startLab([service("web", { endpoints: ["a1"], nodePort: 30_080 })]);
  await prepare(lab);
  await lab.sh("node-a", "sysctl -w net.ipv4.conf.pod-a3.forwarding=0");
  assert.deepEqual(await problems(lab), []);
  await lab.sh("node-a", "sysctl -w net.ipv4.conf.eth0.forwarding=0");
  assert.notEqual(await lab.connect("ext", "node-a", { port: 30_080 }), "a1");
  await concernsAre(lab, /net.ipv4.conf.eth0.forwarding is 0/, 1);
  const [{ commands }] = await problems(lab);
  await lab.sh("node-a", commands.join("\n"));
  await until(() => lab.connect("ext", "node-a", { port: 30_080 }), "a1");
  await concernsAre(lab, /./, 0);
});
