/** How a VIP behaves on its active node: what answers on it, and when it is added and removed. */
import assert from "node:assert/strict";
import { address, FAMILIES, matchesRender, service, startLab, until } from "../lab/mod.ts";
import {
  activeNodes,
  ANNOUNCE,
  answerers,
  balancer,
  concernsOf,
  serves,
  startLan,
  statusOf,
  staysWith,
  VIP,
  waitForActive,
} from "./lan.ts";

const OWN_PORT = 2222;
const ANY = { 4: "0.0.0.0", 6: "::" };
const v4 = (n) => `10.250.0.${n}`;
const one = (name, ip, options) => balancer(["a1"], { name, ingress: [ip], ...options });

async function startActiveNode(objects = balancer(["a1"]), options = ANNOUNCE) {
  const lab = await startLab(objects, options);
  await waitForActive(lab, ["node-a"]);
  return lab;
}

Deno.test("one node answers ARP, NDP and ping, and everyone reaches the Service", async () => {
  await using lab = await startLan(balancer(["b1"]));
  for (const family of FAMILIES) {
    assert.deepEqual(await answerers(lab, VIP[family]), ["node-a"]);
    for (const from of ["ext", "node-a", "node-b", "a2", "b1"]) {
      await lab.sh(from, `ping -c 1 -W 5 ${VIP[family]}`);
      for (const protocol of ["tcp", "udp"]) {
        assert.equal(await lab.connect(from, VIP, { family, protocol }), "b1", from);
      }
    }
  }
});

Deno.test("the node's listeners, host ports and NodePorts are not on the VIP", async () => {
  const objects = [balancer(["a1"]), service("port", { endpoints: ["a2"], nodePort: 30080 })];
  await using lab = await startActiveNode(objects, {
    flags: ["--announce", "--nodeport-addresses=all"],
  });
  for (const family of FAMILIES) lab.listen("node-a", ANY[family], OWN_PORT + family);
  await lab.sh("node-a", "nft -f -", {
    stdin: `table inet other {
      chain hostports {
        type nat hook prerouting priority -100
        fib daddr type local tcp dport 8443 dnat ip to ${address("a3")}:8080
        fib daddr type local tcp dport 8443 dnat ip6 to [${address("a3", 6)}]:8080
      }
      chain untracked { type filter hook prerouting priority -300; udp dport 2200-2299 notrack; }
    }\n`,
  });
  for (const family of FAMILIES) {
    for (const [port, who] of [[OWN_PORT + family, "node-a"], [8443, "a3"], [30080, "a2"]]) {
      assert.equal(await lab.connect("ext", "node-a", { family, port }), who);
      assert.equal(await lab.connect("ext", VIP, { family, port }), "refused");
      assert.equal(await lab.connect("a1", VIP, { family, port }), "refused");
    }
    const untracked = { family, port: OWN_PORT + family, protocol: "udp" };
    assert.equal(await lab.connect("ext", "node-a", untracked), "node-a");
    assert.match(await lab.fate("ext", VIP, untracked), /^dropped by table edgeproxy-vips/);
  }
  assert.equal((await lab.get("ext", VIP, 10256, "/healthz")).status, 0);
  assert.doesNotMatch(
    await lab.sh("node-a", "nft list set ip edgeproxy node-port-addresses"),
    /\.200/,
  );
  const { stdout } = await lab.agent.run(["explain", `${VIP[4]}:30080`, "--from", address("ext")]);
  assert.match(stdout, /Refused +A VIP refuses every port/);
});

Deno.test("the VIP is on no interface and in no route, so nothing can take it for the node's", async () => {
  await using lab = await startActiveNode(balancer(["b1"]));
  const listings = await lab.sh(
    "node-a",
    "ip addr; ip route show table all; ip -6 route show table all",
  );
  for (const family of FAMILIES) {
    assert.ok(!listings.includes(VIP[family]), listings);
    assert.equal((await lab.probe("ext", VIP, { family })).source, address("node-a", family));
  }
});

Deno.test("an upgrade takes over the VIPs that an earlier release left on the interface", async () => {
  await using lab = await startLab(balancer(["a1"]), { start: false });
  const options = "dev eth0 metric 60830 noprefixroute valid_lft 600 preferred_lft 0";
  await lab.sh(
    "node-a",
    `ip addr add ${VIP[4]}/32 ${options}; ip addr add ${VIP[6]}/128 ${options} nodad
    ip addrlabel add prefix ${VIP[6]}/128 label 60830`,
  );
  await lab.agent.start(ANNOUNCE);
  await until(() => lab.sh("node-a", "ip addr; ip addrlabel"), (text) => !/[.:]200\//.test(text));
  await staysWith(lab, ["node-a"], undefined, 500);
  await serves(lab, "a1");
  assert.doesNotMatch(lab.agent.log(), /Took/);
});

Deno.test("only its class is announced, and of its addresses only those in a subnet", async () => {
  const shops = Array.from({ length: 400 }, (_, n) => `10.${100 + (n >> 8)}.${n & 0xff}.200`);
  const objects = [
    balancer(["a1"], { ingress: [...shops, ...Object.values(VIP)] }),
    one("theirs", v4(201), { loadBalancerClass: "example.com/other" }),
    one("classless", v4(202), { loadBalancerClass: undefined }),
    one("elsewhere", "10.9.9.9"),
  ];
  await using lab = await startActiveNode(objects);
  const announced = async () => (await statusOf(lab.agent)).announced.map((each) => each.address);
  assert.deepEqual(await announced(), Object.values(VIP));
  assert.match(
    (await lab.agent.run(["services", "elsewhere"])).stdout,
    /Not announced: none of its/,
  );

  await lab.agent.start({
    flags: ["--announce", "--announce-classless", "--announce-interfaces=et*"],
  });
  await waitForActive(lab, ["node-a"], [v4(202)]);
  assert.deepEqual(await announced(), [v4(202), ...Object.values(VIP)]);

  await lab.agent.start({ flags: ["--announce", "--announce-interfaces=wlan0"] });
  await waitForActive(lab, []);
  assert.deepEqual(await announced(), []);
});

Deno.test("the VIP is removed with its Service, and never leads to the node's own ports", async () => {
  await using lab = await startActiveNode();
  lab.listen("node-a", "0.0.0.0", OWN_PORT);
  let isGone = false;
  const removing = lab.remove("web").then(() => waitForActive(lab, [])).finally(() =>
    isGone = true
  );
  while (!isGone) {
    assert.notEqual(await lab.connect("ext", VIP, { port: OWN_PORT, timeoutMs: 5 }), "node-a");
  }
  await removing;
  assert.deepEqual(await answerers(lab), []);
  await matchesRender(lab, ANNOUNCE.flags);
});

Deno.test("cleanup, a start without --announce and a reload each remove the VIP", async () => {
  await using lab = await startActiveNode();
  await lab.agent.stop();
  assert.match(
    (await lab.agent.run(["cleanup", "--dry-run"])).output,
    /Remove the VIP/,
  );
  assert.deepEqual(await activeNodes(lab), ["node-a"]);
  assert.equal((await lab.agent.run(["cleanup"])).code, 0);
  for (const each of Object.values(VIP)) assert.deepEqual(await activeNodes(lab, each), []);
  assert.equal(await lab.sh("node-a", "nft list ruleset; ip -6 neigh show proxy"), "");

  await lab.agent.start(ANNOUNCE);
  await waitForActive(lab, ["node-a"]);
  await lab.agent.stop();
  await lab.agent.start();
  await waitForActive(lab, []);
  await matchesRender(lab);
  assert.doesNotMatch(await lab.sh("node-a", "nft list ruleset"), /edgeproxy-vips/);
  assert.equal(await lab.sh("node-a", "ss -H --packet"), "");

  lab.agent.writeConfig({ edgeproxy: { announce: true } });
  await waitForActive(lab, ["node-a"]);
  lab.agent.writeConfig();
  await waitForActive(lab, []);
  await until(() => lab.sh("node-a", "ss -H --packet"), "");
});

Deno.test("the VIP is put back after a flush or the loss of its table, and follows the subnet", async () => {
  await using lab = await startActiveNode();
  const [{ ifindex }] = JSON.parse(await lab.sh("node-a", "ip -j link show eth0"));
  for (const damage of ["flush ruleset", `delete table netdev edgeproxy-vips-${ifindex}`]) {
    await lab.sh("node-a", `nft ${damage}`);
    await waitForActive(lab, ["node-a"]);
  }
  assert.doesNotMatch(lab.agent.log(), /Released/);

  const own = `${address("node-a")}/24 dev eth0`;
  await lab.sh("node-a", `ip addr del ${own}`);
  await waitForActive(lab, [], [VIP[4]]);
  await lab.sh("node-a", `ip addr add ${own}`);
  await waitForActive(lab, ["node-a"]);
  await serves(lab, "a1");
});

Deno.test("300 VIPs are active at once, and one past the limit is refused by name", async () => {
  const many = (count) =>
    Array.from({ length: count }, (_, n) => `fd00:250::1:${(n + 1).toString(16)}`);
  await using lab = await startLan(balancer(["a1"], { ingress: many(300) }));
  const counts = (agent, state) => agent.metric(`edgeproxy_announced_addresses{state="${state}"`);
  assert.deepEqual([await counts(lab.agent, "held"), await counts(lab.peer, "standby")], [
    300,
    300,
  ]);
  await lab.sh("node-a", "ip link set eth0 down");
  await until(() => counts(lab.peer, "held"), 300);

  await lab.apply(balancer(["b1"], { ingress: many(1025) }));
  await until(() => counts(lab.peer, "held"), 1024);
  assert.match(
    await concernsOf(lab.peer),
    /::1:401 is not announced here.*all 1024 VIPs/,
  );
  await serves(lab, "b1", { 6: many(1024).at(-1) });
});

Deno.test("without NET_RAW Services are still proxied, and status and doctor give the fix", async () => {
  const wrapper = ["setpriv", "--bounding-set=-net_raw", "--inh-caps=-net_raw"];
  await using lab = await startLab(balancer(["a1"]), { ...ANNOUNCE, wrapper });
  await until(() => concernsOf(lab.agent), /lacks NET_RAW.*announce\.conf/);
  assert.equal(await lab.connect("a2", "web"), "a1");
  const doctor = async (...flags) => {
    const { stdout } = await lab.agent.run(["doctor", "-o", "json", ...lab.agent.args, ...flags]);
    return JSON.parse(stdout).findings.filter(({ check }) => check === "announce")
      .map(({ status, message, mend = "" }) => `${status}: ${message} ${mend}`).join("\n");
  };
  assert.match(await doctor("--announce"), /^error: .*lacks NET_RAW/m);

  await lab.agent.stop();
  assert.equal(await doctor(), "");
  assert.match(await doctor("--announce"), /^ok: .*10\.250\.0\.0\/24 on eth0.*\nok: [^\n]*$/);
  assert.match(await doctor("--announce", "--announce-interfaces=wlan0"), /^error: .*such as eth0/);
});
