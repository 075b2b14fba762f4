/** What `report` shows of every program's tables. */
import assert from "node:assert/strict";
import { nftablesLines } from "../../mod/diagnose/report/listings.ts";
import { runNft, startReconciler } from "../dataplane/own_kernel.ts";
import { must } from "../lab/mod.ts";
import { NODE, service, slice } from "../rules/model.ts";

const lines = () =>
  nftablesLines().map((line) => line.trim().replace(/ comment "[\da-f]{16}"$/, ""));

function assertListed(wanted) {
  const listed = lines();
  assert.deepEqual(wanted.filter((line) => !listed.includes(line)), [], listed.join("\n"));
}

Deno.test("edgeproxy's own rules read as nft would list them", async () => {
  const objects = [NODE, service("web", { affinitySeconds: 60 }), slice("web", ["10.244.2.1"])];
  await (await startReconciler({ objects })).commit();
  const key = "ip daddr . meta l4proto . th dport";
  assertListed([
    "type nat hook prerouting priority -101; policy accept;",
    "type ipv4_addr . inet_proto . inet_service : verdict",
    `${key} vmap @frontends`,
    `numgen random mod 8 0 dnat to ${key} map @address-7 : ${key} map @port`,
    "ip6 daddr @cluster-ips fib daddr type local accept",
    "ip6 daddr @cluster-ips update @yielded-flows { ip6 saddr . th sport timeout 1s }",
    "ip daddr set ct original ip daddr goto sticky-pick-8",
    "meta l4proto tcp reject with tcp reset",
  ]);
  assert.doesNotMatch(lines().join(), /[[?]/, "Every expression of ours is known");
});

Deno.test("another program's table is listed in any family, and what is unknown is only named", async () => {
  await runNft(`flush ruleset
    table inet wall {
      set ranges { type ipv4_addr; flags interval; elements = { 10.0.0.0/8, 192.0.2.7, 224.0.0.0/3 }; }
      map macs { type ether_addr : mark; elements = { 02:00:00:00:00:01 : 5 }; }
      chain in {
        type filter hook input priority 5; policy drop;
        ct state established,related accept comment "replies"
        iifname "veth*" tcp dport { 22, 443 } counter jump next
        ip6 saddr fd00::/16 udp dport != 1000-2000 limit rate 5/second log drop
      }
      chain next { tcp option maxseg size 1400 return; }
    }
    table netdev early { chain lo { type filter hook ingress device "lo" priority 0; }; }
    table bridge asleep { flags dormant; }`);
  await must([
    "iptables-nft",
    "-A",
    "FORWARD",
    "-m",
    "comment",
    "--comment",
    "why",
    "-j",
    "REJECT",
  ]);
  assertListed([
    "10.0.0.0-10.255.255.255",
    "192.0.2.7",
    "224.0.0.0-255.255.255.255",
    "0x020000000001 : 0x00000005",
    "type filter hook input priority 5; policy drop;",
    'ct state & established,related != 0 accept comment "replies"',
    'meta iifname "veth*" meta l4proto tcp th dport { 22, 443 } counter packets 0 bytes 0 jump next',
    "meta nfproto ipv6 ip6 saddr fd00::/16 meta l4proto udp th dport != 1000-2000 limit rate 5/second log drop",
    "[exthdr] ? 0x0578 return",
    "type filter hook ingress priority 0; policy accept;",
    "table bridge asleep {",
    "flags dormant",
    'comment "why" counter packets 0 bytes 0 xt target REJECT',
  ]);
});
