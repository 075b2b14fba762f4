/**
 * Renders the rules that guard VIPs. The active node has a VIP on an interface, so the kernel would
 * deliver its packets to any of the node's listeners and host ports. These rules allow only the
 * Service's ports and ICMP.
 */
import type { Family } from "../../model/mod.ts";
import * as nft from "../json.ts";
import { ANNOUNCED } from "../names.ts";
import type { ChainSpec, SetSpec } from "../parts.ts";

const ICMP: Readonly<Record<Family, number>> = { ip: 1, ip6: 58 };

export function vipSet(family: Family): SetSpec {
  return { name: ANNOUNCED, key: [nft.addressType(family)] };
}

/** Matches all but ICMP to a VIP that this node has. Another node's VIP is left alone. */
export function isNonIcmpToActiveVip(family: Family): nft.Statement[] {
  return [
    nft.isIn(nft.daddr(family), ANNOUNCED),
    nft.differs(nft.l4proto, ICMP[family]),
    nft.isOwn("daddr"),
  ];
}

/**
 * Matches a VIP that this node has. The early chains serve it even without the lease, because the
 * node keeps a VIP for a moment after the agent stops, and it must stay guarded until then.
 */
export function isToActiveVip(family: Family): nft.Statement[] {
  return [nft.isIn(nft.daddr(family), ANNOUNCED), nft.isOwn("daddr")];
}

/** Guards VIPs against untracked and invalid packets, which NAT chains never see. */
export function inputChain(family: Family): ChainSpec {
  const isReply = nft.equals({ ct: { key: "direction" } }, "reply");
  return {
    name: "input",
    build: () => ({
      hook: { name: "input", priority: 0 },
      rules: [
        // When the node connects to a VIP that it has, the VIP is also the source, so replies go to
        // it.
        [nft.isIn(nft.daddr(family), ANNOUNCED), isReply, nft.accept],
        [...isNonIcmpToActiveVip(family), nft.drop],
      ],
      sets: [vipSet(family)],
    }),
  };
}
