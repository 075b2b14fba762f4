/** The tables that answer for VIPs: what nft makes of them, and which frames they answer. */
import assert from "node:assert/strict";
import { listLinks } from "../../mod/linux/net/links.ts";
import { PacketSocket } from "../../mod/linux/sockets/packet.ts";
import { addressBytes } from "../../rules/model/mod.ts";
import { encodeBatch } from "../../rules/nft/netlink/batch.ts";
import { encodePacket } from "../../rules/packet/ethernet.ts";
import { encodeGratuitous, encodeSolicitation, parseClaim } from "../../rules/packet/neighbour.ts";
import { responderTable, trafficTable } from "../../rules/vip/tables/mod.ts";
import { address, FAMILIES, inHost, must, run, startLab, until } from "../lab/mod.ts";
import { linesOf, throughNft } from "../linux/nft_oracle.ts";
import { ANNOUNCE, balancer, MACS, serves, VIP, waitForActive } from "./lan.ts";

Deno.test("the tables are sent as nft sends them, and their listing loads again", async () => {
  const link = { index: 1, name: "lo", mac: MACS["node-a"] };
  const traffic = (family) => ({
    active: [VIP[family]],
    ownAddress: address("node-a", family),
    moved: [[VIP[family], address("node-b", family)]],
  });
  const commands = [
    ...responderTable(link, Object.values(VIP), 10),
    ...trafficTable(link, "ip", traffic(4)),
    ...trafficTable(link, "ip6", traffic(6)),
  ];
  const { sent, error } = await throughNft(commands, ["unshare", "--net"]);
  assert.equal(error, undefined);
  assert.deepEqual(linesOf(encodeBatch(commands)), sent);

  const script = "nft -j -f -; nft list ruleset | unshare --net nft -f -";
  const { code, output } = await run(["unshare", "--net", "sh", "-ec", script], {
    stdin: JSON.stringify({ nftables: commands }),
  });
  assert.equal(code, 0, output);
});

/** A neighbour solicitation for the VIP, with these bytes as its options. */
function solicitation(source, options) {
  const payload = [135, 0, 0, 0, 0, 0, 0, 0, ...addressBytes(VIP[6]), ...options];
  const ends = { source: addressBytes(source), destination: addressBytes("ff02::1:ff00:200") };
  return encodePacket({ family: "ip6", protocol: 58, ...ends, payload }, 2, { from: MACS.ext });
}

const tagged = (frame, ...tag) =>
  Uint8Array.of(...frame.slice(0, 12), 0x81, 0, ...tag, ...frame.slice(12));
const station = (family) => ({ mac: MACS.ext, address: address("ext", family) });
const NONCE = [14, 1, 1, 2, 3, 4, 5, 6];
const OWN_MAC = [1, 1, 2, 0, 0, 0, 0, 0x50];

Deno.test("each kind of solicitation gets a valid answer, and other frames get none", async () => {
  await using lab = await startLab(balancer(["a1"]), ANNOUNCE);
  await waitForActive(lab, ["node-a"]);
  const { stdout } = await lab.agent.run(["report", "--rules-only"]);
  assert.match(stdout, /arp daddr ip @ip-vips goto arp-reply[^]* fwd to \d/);
  // With the agent stopped, every answer is the kernel's, and there are no announcements.
  await lab.agent.stop();
  using wire = inHost(
    "ext",
    () => new PacketSocket(listLinks().find(({ name }) => name === "eth0").index, "neighbours"),
  );
  const [arp, ndp] = FAMILIES.map((family) => encodeSolicitation(station(family), VIP[family]));
  const answersTo = async (frame, marker) => {
    const got = [];
    wire.send(frame);
    // The answer to a request for the node's own address comes after any answer to the frame.
    wire.send(encodeSolicitation(station(4), marker));
    await until(() =>
      wire.drain(99, (each) => got.push(parseClaim(each)?.address ?? "malformed")) &&
      got.includes(marker)
    );
    return got.filter((each) => each === "malformed" || Object.values(VIP).includes(each));
  };
  const cases = {
    "a request": [arp, [VIP[4]]],
    "an ARP probe": [encodeSolicitation({ mac: MACS.ext, address: "0.0.0.0" }, VIP[4]), [VIP[4]]],
    "a priority-tagged request": [tagged(arp, 0xc0, 0), [VIP[4]]],
    "gratuitous ARP": [encodeGratuitous(station(4), VIP[4]), []],
    "a solicitation": [ndp, [VIP[6]]],
    "one with no option": [solicitation(address("ext", 6), []), [VIP[6]]],
    "one with two options": [solicitation(address("ext", 6), [...NONCE, ...OWN_MAC]), [VIP[6]]],
    "duplicate address detection": [solicitation("::", []), [VIP[6]]],
    "the same with a nonce": [solicitation("::", NONCE), [VIP[6]]],
  };
  for (const [name, [frame, answers]] of Object.entries(cases)) {
    assert.deepEqual(await answersTo(frame, address("node-a")), answers, name);
  }

  // The socket ignores frames of a VLAN, so the switch counts their answers.
  await must([
    "nft",
    "table bridge count { chain c { type filter hook prerouting priority 0; ether saddr 02:00:00:00:00:10 vlan id 7 counter; }; }",
  ]);
  for (const frame of [arp, ndp]) await answersTo(tagged(frame, 0, 7), address("node-a"));
  assert.match(await must(["nft", "list table bridge count"]), /packets 0 /);

  await lab.sh(
    "ext",
    `sysctl -w net.ipv6.conf.eth0.accept_dad=1; ip addr add ${VIP[6]}/64 dev eth0`,
  );
  await until(() => lab.sh("ext", "ip -6 addr"), /dadfailed/);
  assert.match(await lab.sh("node-a", "ip maddr show dev eth0"), /ff02::1:ff00:200/);
});

Deno.test("a flush of the ruleset ends the answers of a stopped agent's kernel", async () => {
  await using lab = await startLab(balancer(["b1"]), ANNOUNCE);
  await waitForActive(lab, ["node-a"]);
  await lab.peer.start(ANNOUNCE);
  await lab.agent.stop();
  await lab.sh("node-a", "nft flush ruleset");
  await waitForActive(lab, ["node-b"]);
  await serves(lab, "b1");
});
