import assert from "node:assert/strict";
import { ADDRESS_GROUPS, RTM } from "../../mod/linux/net/addresses.ts";
import { wholeDump } from "../../mod/linux/netlink/rtnetlink.ts";
import { NetlinkSocket } from "../../mod/linux/netlink/socket.ts";
import { must, requireIsolation } from "../lab/mod.ts";

requireIsolation();

const IPV4_HEADER = Uint8Array.of(2, 0, 0, 0, 0, 0, 0, 0);
const change = (verb, address) =>
  new Deno.Command("ip", { args: ["address", verb, `${address}/32`, "dev", "lo"] }).outputSync();
const nth = (i) => `10.9.${i >> 8}.${i & 255}`;

Deno.test("a dump that is interrupted every time ends, and misses no address that stayed", async () => {
  const all = Array.from({ length: 2000 }, (_, i) => nth(i));
  const stdin = all.map((address) => `address add ${address}/32 dev lo\n`).join("");
  await must(["ip", "-batch", "-"], { stdin });
  let attempts = 0;
  const found = wholeDump(
    ({ body }) => {
      const address = body.subarray(12, 16).join(".");
      // Deleting an address that has been read makes the kernel skip one that has not.
      if (address === nth(30)) {
        assert.ok(attempts < 20, "It reads for ever");
        change("del", nth(attempts++));
      }
      return address;
    },
    RTM.GETADDR,
    IPV4_HEADER,
  );
  assert.ok(attempts > 1);
  assert.deepEqual(all.slice(attempts).filter((each) => !found.includes(each)), []);
  assert.equal(new Set(found).size, found.length);
});

Deno.test("notifications that come as fast as they are read do not block the reader for ever", () => {
  using socket = new NetlinkSocket("route", ADDRESS_GROUPS);
  let received = 0;
  const cause = () => change(received % 2 ? "del" : "add", "10.8.0.1");
  cause();
  socket.drain(() => {
    assert.ok(++received < 2000, "It reads for ever");
    cause();
  });
  assert.ok(socket.hasNotification(() => true), "The rest wait for the next call");
});
