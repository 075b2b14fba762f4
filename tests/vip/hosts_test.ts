/** VIPs on untidy hosts and LANs. */
import assert from "node:assert/strict";
import { address, FAMILIES, must, startLab, until } from "../lab/mod.ts";
import {
  ANNOUNCE,
  answerers,
  balancer,
  concernsOf,
  MACS,
  onSwitch,
  serves,
  startLan,
  statusOf,
  staysWith,
  takeoversOf,
  VIP,
  waitForActive,
} from "./lan.ts";

const wall = (family) =>
  `nft 'table ${family} wall { chain forward { type filter hook forward priority 0; policy drop; }; }'`;
const FAULTS = {
  "a firewall that drops": [wall("inet"), Object.values(VIP), /its firewall drops/],
  "an IPv6 firewall that drops": [wall("ip6"), [VIP[6]], /its firewall drops/],
  "IPv4 forwarding off": ["sysctl -w net.ipv4.ip_forward=0", [VIP[4]], /does not forward/],
  "forwarding off on the LAN's interface": [
    "sysctl -w net.ipv4.conf.eth0.forwarding=0",
    [VIP[4]],
    /does not forward/,
  ],
};

for (const [name, [command, moved, words]] of Object.entries(FAULTS)) {
  Deno.test(`a node with ${name} gives way, in the families that this breaks`, async () => {
    await using lab = await startLan(balancer(["b1"]));
    await lab.sh("node-a", command);
    await waitForActive(lab, ["node-b"], moved);
    await serves(lab, "b1");
    await staysWith(
      lab,
      ["node-a"],
      Object.values(VIP).filter((each) => !moved.includes(each)),
      500,
    );
    assert.match((await statusOf(lab.agent)).vipPriorityLowered.join(), words);
    const { reason } = (await statusOf(lab.peer)).announced.find((each) =>
      each.address === moved[0]
    );
    assert.match(reason, /^node-a had a fault/);
  });
}

Deno.test("a new MAC address is announced at once, and moves nothing", async () => {
  await using lab = await startLan(balancer(["b1"]));
  await serves(lab, "b1");
  // The clients send nothing meanwhile, so only an announcement can update their caches.
  const mac = "02:00:00:00:aa:01";
  await lab.sh("node-a", `ip link set eth0 address ${mac}`);
  for (const family of FAMILIES) {
    await until(() => lab.sh("ext", `ip neigh show ${VIP[family]}`), RegExp(mac), {
      withinMs: 5000,
    });
    await until(() => lab.sh("node-b", `ip neigh show ${address("node-a", family)}`), RegExp(mac));
  }
  await lab.sh("ext", "ip neigh flush all");
  await serves(lab, "b1");
  await staysWith(lab, ["node-a"]);
  assert.equal(await takeoversOf(lab.peer), 0);
});

/** Plugs a second interface of node-a into the same switch. */
async function addPort(lab, addresses) {
  await lab.sh(
    "node-a",
    "ip link add eth1 address 02:00:00:00:bb:01 type veth peer name spare netns 1; ip link set eth1 up",
  );
  await must(["ip", "link", "set", "spare", "master", "lan", "up"]);
  await lab.sh("node-a", addresses);
  return { [Symbol.asyncDispose]: () => must(["ip", "link", "del", "spare"]) };
}

const replies = async (lab) =>
  new Set(
    (await lab.trySh("ext", `arping -b -c 2 -w 2 -I eth0 ${VIP[4]}`)).stdout.toLowerCase().match(
      /(?<=\[)[\da-f:]{17}/g,
    ),
  );

Deno.test("a second interface in another subnet does not answer, whatever arp_ignore is", async () => {
  await using lab = await startLab(balancer(["a1"]), { start: false });
  await using _ = await addPort(lab, "ip addr add 192.168.77.10/24 dev eth1");
  await lab.agent.start(ANNOUNCE);
  await waitForActive(lab, ["node-a"]);
  for (const value of [0, 2]) {
    await lab.sh("node-a", `sysctl -w net.ipv4.conf.all.arp_ignore=${value}`);
    assert.deepEqual(await replies(lab), new Set([MACS["node-a"]]));
  }
});

Deno.test("of two interfaces in the subnet, the VIP is on the one that rp_filter accepts", async () => {
  await using lab = await startLab(balancer(["a1"], { ingress: [VIP[4]] }), { start: false });
  await using _ = await addPort(
    lab,
    "ip addr add 10.250.0.99/24 dev eth1 metric 50; sysctl -w net.ipv4.conf.all.rp_filter=1",
  );
  await lab.agent.start(ANNOUNCE);
  await until(() => replies(lab), new Set([MACS["node-a"]]));
  await serves(lab, "a1", { 4: VIP[4] });

  await lab.sh("node-a", "ip route del 10.250.0.0/24 dev eth0");
  await until(() => replies(lab), new Set(["02:00:00:00:bb:01"]));
  await serves(lab, "a1", { 4: VIP[4] });
});

Deno.test("a LAN that loses one frame in five moves nothing", async () => {
  await using lab = await startLan(balancer(["a1"]));
  await using _ = await onSwitch("numgen random mod 5 0 drop");
  await staysWith(lab, ["node-a"], undefined, 15_000);
  assert.equal(await takeoversOf(lab.peer), 0);
});

Deno.test("a Service of our class that no node announces is a concern, and only then", async () => {
  const objects = [
    balancer(["a1"]),
    balancer(["a1"], { name: "pending", ingress: [] }),
    balancer(["a1"], { name: "astray", ingress: ["192.0.2.7"] }),
    balancer(["a1"], {
      name: "theirs",
      ingress: ["10.250.0.201"],
      loadBalancerClass: "example.com/other",
    }),
  ];
  await using lab = await startLab(objects);
  const concerns = await until(
    () => concernsOf(lab.agent),
    /No node announces 10\.250\.0\.200, the address of default\/web: turn on --announce/,
  );
  assert.match(concerns, /No node announces default\/pending, since it has no address yet/);
  assert.match(concerns, /announces default\/astray, since none of its addresses is in the site's/);
  assert.doesNotMatch(concerns, /theirs/);

  // Another node may announce what this one does not.
  await lab.peer.start(ANNOUNCE);
  await until(() => answerers(lab), ["node-b"]);
  await lab.remove("pending", "astray");
  await until(() => concernsOf(lab.agent), "", { withinMs: 60_000, everyMs: 500 });
});
