/** The LAN's other hosts: those that have the VIP, run VRRP too, or send malformed frames. */
import assert from "node:assert/strict";
import { encodeGratuitous } from "../../rules/packet/neighbour.ts";
import { ADVERT_MS, encodeAdvert, parseAdvert } from "../../rules/vip/mod.ts";
import {
  address,
  API_ADDRESS,
  FAMILIES,
  must,
  sharedApiServer,
  sleep,
  startLab,
  until,
} from "../lab/mod.ts";
import { hasSaved } from "../site/shop.ts";
import { anotherBoot } from "../state/reboot.ts";
import {
  ANNOUNCE,
  answerers,
  balancer,
  concernsOf,
  MACS,
  NODES,
  serves,
  startKeepalived,
  startLan,
  staysWith,
  takeoversOf,
  unplug,
  VIP,
  waitForActive,
  wireOf,
} from "./lan.ts";

const GATEWAY = "10.250.0.254";

async function eventsOn(api, name) {
  return (await api.events(name))
    .map(({ reportingInstance, reason, note }) => `${reportingInstance} ${reason} ${note}`).join(
      "\n",
    );
}

/** Adds a conflicting device, by putting the VIPs on the switch's own interface. */
async function plugInDevice() {
  const change = (verb) =>
    must([
      "sh",
      "-ec",
      `ip addr ${verb} ${VIP[4]}/32 dev lan; ip addr ${verb} ${VIP[6]}/128 dev lan nodad`,
    ]);
  await change("add");
  return { [Symbol.asyncDispose]: () => change("del") };
}

const capture = (lab, count) =>
  lab.sh("ext", `tcpdump -Z root -l -n -v -c ${count} -i eth0 'ip proto 112 or ip6 proto 112'`);

Deno.test("a VIP that a device answers for is left alone, reported, and taken once free", async () => {
  const api = await sharedApiServer();
  const device = await plugInDevice();
  await using lab = await startLan(balancer(["a1"]), { api });
  await staysWith(lab, []);
  for (const agent of [lab.agent, lab.peer]) {
    await until(() => concernsOf(agent), RegExp(`${MACS.router}, already answers for ${VIP[4]}`));
    assert.equal(await agent.metric('edgeproxy_announced_addresses{state="blocked"'), 2);
  }
  await until(() => eventsOn(api, "web"), /node-a AddressInUse Another host.*fd00:250::200/);
  // Traffic to the device's other ports still reaches it, even through a node.
  assert.equal(await lab.fate("a1", VIP, { port: 631 }), "sent on");

  await device[Symbol.asyncDispose]();
  await serves(lab, "a1");
  await until(() => concernsOf(lab.agent), "");
});

Deno.test("a device that turns up later with the VIP gets it", async () => {
  await using lab = await startLan(balancer(["a1"]));
  await using _ = await plugInDevice();
  await waitForActive(lab, []);
  await staysWith(lab, []);
  for (const family of FAMILIES) assert.deepEqual(await answerers(lab, VIP[family]), ["router"]);
});

Deno.test("no node takes a node's, a router's or the subnet's address, even while it is off", async () => {
  const api = await sharedApiServer();
  const reserved = [
    address("node-a"),
    address("node-b"),
    API_ADDRESS,
    "10.250.0.255",
    "fd00:250::",
  ];
  await using lab = await startLan(balancer(["a1"], { name: "greedy", ingress: reserved }), {
    api,
  });
  await unplug(lab, "node-b");
  await sleep(4000);
  assert.doesNotMatch(lab.agent.log() + lab.peer.log(), /Took/);
  assert.equal(await lab.connect("ext", "node-a", { port: 8080 }), "node-a");
  assert.match(await concernsOf(lab.agent), /0\.10 is not announced, since it is this node's own/);
  await until(() => eventsOn(api, "greedy"), /node-a AddressInUse 10\.250\.0\.255 .*broadcast/);
});

Deno.test("VIPs return after a reboot with no API server, and fail over without it", async () => {
  const api = await sharedApiServer();
  await using lab = await startLan(balancer(["b1"]), { api });
  await hasSaved(
    lab.peer,
    /"balancer":"lan".*10\.250\.0\.200|10\.250\.0\.200.*"balancer"/,
    "node-b",
  );
  api.freeze();
  await lab.reboot("node-b");
  await lab.peer.start({ ...ANNOUNCE, wrapper: anotherBoot(lab), wait: false });
  await until(() => lab.peer.metric('edgeproxy_announced_addresses{state="standby"'), 2);
  await unplug(lab, "node-a");
  await waitForActive(lab, NODES);
  assert.deepEqual(await answerers(lab), ["node-b"]);
});

Deno.test("tcpdump shows valid VRRPv3 in both families", async () => {
  await using lab = await startLan(balancer(["a1"]));
  const text = await capture(lab, 6);
  const advert = "VRRPv3, Advertisement, vrid \\d+, prio (49|50), intvl 20cs, length \\d+, addrs";
  assert.match(text, RegExp(`10.250.0.10 > 224.0.0.18: ${advert}: ${VIP[4]}$`, "m"));
  assert.match(text, RegExp(`fe80:\\S+ > ff02::12: ${advert}\\(2\\): fe80:\\S+,${VIP[6]}$`, "m"));
  assert.doesNotMatch(text, /bad|invalid|truncated/);
});

for (const version of [2, 3]) {
  Deno.test(`beside keepalived's VRRPv${version} on the same router ID, each keeps its own`, async () => {
    await using lab = await startLan(balancer(["b1"], { ingress: [VIP[4]] }));
    const ourId = async () => (await capture(lab, 4)).match(/0\.10 > .*vrid (\d+)/)[1];
    const id = await ourId();
    const lines = [`version ${version}`, `virtual_router_id ${id}`];
    await using router = startKeepalived("ext", GATEWAY, [...lines, "priority 100"]);
    await using spare = startKeepalived("node-b", GATEWAY, [...lines, "priority 50"]);
    await until(router.log, /Entering MASTER STATE/);
    await until(ourId, (each) => each !== id);
    await staysWith(lab, ["node-a"], [VIP[4]]);

    await unplug(lab, "node-a");
    await serves(lab, "b1", { 4: VIP[4] });
    await staysWith(lab, [], [GATEWAY], 1500);
    assert.doesNotMatch(router.log().split("Entering MASTER STATE").slice(1).join(), /Entering/);
    await unplug(lab, "ext");
    await waitForActive(lab, ["node-b"], [GATEWAY]);
    assert.match(spare.log(), /Entering MASTER STATE/);
  });
}

Deno.test("a VIP that keepalived is active for counts as a conflict", async () => {
  await using lab = await startLan(balancer(["a1"], { ingress: [VIP[4]] }));
  await using _ = startKeepalived("ext", VIP[4], [
    "version 3",
    "virtual_router_id 7",
    "advert_int 0.1",
  ]);
  await waitForActive(lab, [], [VIP[4]]);
  await until(() => concernsOf(lab.agent), RegExp(`${MACS.ext}, already answers`));
});

Deno.test("a flood of damaged and forged frames moves nothing, and changes still go in", async () => {
  await using lab = await startLan(balancer(["a1"]));
  using wire = wireOf("ext");
  const mac = "02:00:00:00:00:99";
  const samples = FAMILIES.flatMap((family) => {
    const source = address("ext", family);
    const advert = { mac, source, routerId: 200, priority: 63, intervalMs: ADVERT_MS };
    return [
      encodeAdvert({ ...advert, addresses: [VIP[family]] }),
      encodeAdvert({ ...advert, priority: 0, addresses: [VIP[family]] }),
      encodeGratuitous({ mac, address: source }, family === 4 ? "10.250.0.77" : "fd00:250::77"),
    ];
  });
  const random = (below) => Math.floor(Math.random() * below);
  let isOver = false;
  const flood = (async () => {
    for (; !isOver; await sleep(10)) {
      for (let i = 0; i < 300; i++) {
        const frame = samples[i % samples.length].slice();
        // Keep the Ethernet header intact, so that the frame arrives, and the claimed address too.
        if (i % 5) frame[14 + random(frame.length > 42 ? frame.length - 14 : 8)] = random(256);
        wire.send(frame.subarray(0, i % 7 ? frame.length : 14 + random(frame.length - 14)));
      }
    }
  })();
  try {
    await staysWith(lab, ["node-a"]);
    await lab.settle(balancer(["b1"]));
    await serves(lab, "b1");
  } finally {
    isOver = true;
    await flood;
  }
  await staysWith(lab, ["node-a"], undefined, 1000);
  assert.equal(await takeoversOf(lab.peer), 0);
  assert.ok(await lab.agent.metric("edgeproxy_malformed_frames_total") > 100);
  assert.doesNotMatch(lab.agent.log(), /ERROR/);
});

Deno.test("frames of another VLAN are ignored, and priority-tagged frames are received", async () => {
  await using _ = await startLab([], { start: false });
  using sender = wireOf("ext");
  using listener = wireOf("node-a");
  const advert = { mac: MACS.ext, source: address("ext"), priority: 1, intervalMs: 100 };
  for (const [routerId, tag] of [[1, [0x81, 0, 0, 7]], [2, [0x81, 0, 0xc0, 0]], [3, []]]) {
    const frame = encodeAdvert({ ...advert, routerId, addresses: [VIP[4]] });
    sender.send(Uint8Array.of(...frame.slice(0, 12), ...tag, ...frame.slice(12)));
  }
  const received = [];
  const receive = (frame) => received.push(parseAdvert(frame).routerId);
  await until(() => listener.drain(9, receive) && received, [2, 3]);
});
