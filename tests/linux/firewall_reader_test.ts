import assert from "node:assert/strict";
import { findDrops } from "../../mod/diagnose/firewall/drops.ts";
import { FirewallReader } from "../../mod/linux/firewall/reader.ts";
import { NetlinkSocket } from "../../mod/linux/netlink/socket.ts";
import { must } from "../lab/mod.ts";

const NFTABLES_GROUP = 1 << 6;

Deno.test("only what a forwarded packet passes through is read, and only changes to that count", async () => {
  await must([
    "nft",
    `add table ip busy; add chain ip busy apart; add chain ip busy met
    add chain ip busy policy-1; add set ip busy bans { type ipv4_addr; }
    add chain ip busy on { type filter hook forward priority 0; }
    add rule ip busy on meta mark 1 jump policy-1; add rule ip busy on jump met`,
  ]);
  using socket = new NetlinkSocket("netfilter", NFTABLES_GROUP);
  const reader = new FirewallReader();
  const drops = async () =>
    (await findDrops("forward", { family: "ip" }, undefined, { reader, byDefault: true }))
      .map(({ chain }) => chain);
  const counts = async (change) => {
    const before = reader.changes;
    await must(["nft", change]);
    assert.ok(socket.drain((message) => reader.notified(message)));
    return reader.changes > before;
  };

  assert.deepEqual(await drops(), []);
  assert.equal(await counts("add rule ip busy apart drop"), false);
  assert.equal(await counts("add rule ip busy policy-1 drop"), false);
  assert.equal(await counts("add chain ip busy policy-2"), false);
  assert.equal(await counts("add element ip busy bans { 192.0.2.1 }"), false);
  assert.equal(await counts("add rule ip busy met drop"), true);
  assert.deepEqual(await drops(), ["on"]);
  assert.equal(await counts("flush chain ip busy on; delete chain ip busy on"), true);
  assert.deepEqual(await drops(), []);

  const hooked = (name) =>
    `add chain ip busy ${name} { type filter hook forward priority 0; policy drop; }`;
  assert.equal(await counts(hooked("notified")), true);
  await must(["nft", hooked("lost")]);
  assert.deepEqual(await drops(), ["notified"]);
  reader.missed();
  assert.deepEqual(await drops(), ["notified", "lost"]);
});
