/**
 * Renders the table for a VIP's packets that the Services' rules do not take: it answers ping,
 * refuses other ports, and passes older connections on to the node that they entered by.
 */
import type { Family } from "../../model/mod.ts";
import * as nft from "../../nft/json.ts";
import { type ChainBody, type Hook, refuse, replaceTable } from "../../nft/mod.ts";
import { ICMPV6 } from "../../packet/neighbour.ts";
import { HOP_LIMIT, tableNameOf, type VipLink } from "./link.ts";

/** The VIPs for which this node is active. */
const ACTIVE = "active";
/** The VIPs that have moved, and for which this node has been active. */
export const MOVED = "moved";
/** For each of those, the live node that was active before this one, if there is any. */
export const PREDECESSORS = "predecessors";

const ICMP: Readonly<Record<Family, number>> = { ip: 1, ip6: ICMPV6 };
const [TCP_FLAGS, SYN] = [nft.raw("th", 13, 1), 2];
/** After conntrack, and before DNAT would take a segment for the start of a connection. */
const PASS_ON_PRIORITY = -120;
const PING_PRIORITY = -102;
const AFTER_DNAT = 0;

export interface VipTraffic {
  readonly active: readonly string[];
  /** The node's own address that answers ping in place of the VIPs. */
  readonly ownAddress?: string;
  /** Each VIP that has moved, with the address of this node's predecessor. */
  readonly moved: readonly (readonly [vip: string, predecessor?: string])[];
}

export function trafficTable(link: VipLink, family: Family, traffic: VipTraffic): nft.Command[] {
  return replaceTable(family, tableNameOf(link.index), [
    [refuse.name, refuse.build()],
    ...traffic.active.length ? guardChains(family, traffic) : [],
    ...traffic.moved.length ? passOnChains(link, family, traffic) : [],
  ]);
}

/** Without these the node would send such packets back to the LAN, where nothing answers. */
function guardChains(family: Family, { active, ownAddress }: VipTraffic): [string, ChainBody][] {
  const isToVip = nft.isIn(nft.daddr(family), ACTIVE);
  const refuseNew = [isToVip, nft.hasState("new"), nft.goto(refuse.name)];
  const ping = (name: Hook["name"], address: string): [string, ChainBody] => [`ping-${name}`, {
    hook: { name, priority: PING_PRIORITY },
    rules: [[isToVip, nft.equals(nft.l4proto, ICMP[family]), nft.dnat(address)]],
  }];
  return [
    ["prerouting", {
      hook: { name: "prerouting", priority: AFTER_DNAT, type: "filter" },
      // An invalid segment may belong to a live connection, which a reset would end.
      rules: [refuseNew, [isToVip, nft.drop]],
      sets: [{ name: ACTIVE, key: [nft.addressType(family)] }],
      elements: active.map((key) => ({ set: ACTIVE, key })),
    }],
    // This one drops nothing, since the packets that are passed on leave by it.
    ["output", {
      hook: { name: "output", priority: AFTER_DNAT, type: "filter" },
      rules: [refuseNew],
    }],
    ...ownAddress ? [ping("prerouting", ownAddress), ping("output", ownAddress)] : [],
  ];
}

/**
 * Only the node that a connection entered by has its conntrack entry. A node sends what it does not
 * know, unchanged, to its predecessor, which answers the client directly or passes it on in turn.
 * The last node resets a connection that none of them knows.
 */
function passOnChains(link: VipLink, family: Family, { moved }: VipTraffic): [string, ChainBody][] {
  const type = nft.addressType(family);
  const isInvalid = nft.hasState("invalid");
  const isMidConnection = [
    nft.hasState("new"),
    nft.equals(nft.l4proto, nft.PROTOCOL_NUMBERS.tcp),
    nft.equals({ "&": [TCP_FLAGS, SYN] }, 0),
  ];
  const send = { dup: { addr: nft.lookUp(nft.daddr(family), PREDECESSORS), dev: link.index } };
  return [
    ["moved", {
      hook: { name: "prerouting", priority: PASS_ON_PRIORITY, type: "filter" },
      rules: [[
        nft.isIn(nft.daddr(family), MOVED),
        nft.equals(nft.iifname, nft.exactName(link.name)),
        nft.goto("pass-on"),
      ]],
      sets: [{ name: MOVED, key: [type] }],
      elements: moved.map(([key]) => ({ set: MOVED, key })),
    }],
    ["pass-on", {
      rules: [
        // Two nodes may pass to each other for a moment, and `dup` lets the TTL wrap around.
        [nft.equals(HOP_LIMIT[family], nft.hex([0])), nft.drop],
        [...isMidConnection, send, nft.drop],
        // With no entry, conntrack calls a FIN, a reset and an ICMP error invalid.
        [isInvalid, send, nft.drop],
        [...isMidConnection, nft.goto(refuse.name)],
        [isInvalid, nft.drop],
      ],
      sets: [{ name: PREDECESSORS, key: [type], value: type }],
      elements: moved.flatMap(([key, value]) => value ? { set: PREDECESSORS, key, value } : []),
    }],
  ];
}
