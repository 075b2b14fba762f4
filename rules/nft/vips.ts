/**
 * The holder of an announced address has it on an interface, so the kernel would hand it to any of
 * the node's listeners and host ports. These rules leave it the Service's ports and ICMP.
 */
import type { Family } from "../model/mod.ts";
import * as nft from "./json.ts";
import { ANNOUNCED } from "./names.ts";
import type { ChainSpec, SetSpec } from "./parts.ts";

const ICMP: Readonly<Record<Family, number>> = { ip: 1, ip6: 58 };

export function announcedSet(family: Family): SetSpec {
  return { name: ANNOUNCED, key: [nft.addressType(family)] };
}

/** Where another host has the address, its other ports are none of our business. */
export function isForHeldAddress(family: Family): nft.Statement[] {
  return [
    nft.isIn(nft.daddr(family), ANNOUNCED),
    nft.differs(nft.l4proto, ICMP[family]),
    nft.isOwn("daddr"),
  ];
}

/** The node keeps an address for a moment after the agent has stopped, and it is guarded till then. */
export function isHeld(family: Family): nft.Statement[] {
  return [nft.isIn(nft.daddr(family), ANNOUNCED), nft.isOwn("daddr")];
}

/** For what NAT chains never see: packets that are untracked or invalid. */
export function inputChain(family: Family): ChainSpec {
  const isReply = nft.equals({ ct: { key: "direction" } }, "reply");
  return {
    name: "input",
    build: () => ({
      hook: { name: "input", priority: 0 },
      rules: [
        // The node calls a Service on an address of its own from that address.
        [nft.isIn(nft.daddr(family), ANNOUNCED), isReply, nft.accept],
        [...isForHeldAddress(family), nft.drop],
      ],
      sets: [announcedSet(family)],
    }),
  };
}
