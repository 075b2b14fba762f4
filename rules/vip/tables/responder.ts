/**
 * Renders the table that answers ARP and NDP for an interface's VIPs. Its rules turn each request
 * into the reply and send that back, as OVN's do.
 *
 * The kernel's own stacks would answer only for an address on an interface, and a kubelet or a
 * network plugin may take any such address for the node's. A responder in the agent would fall
 * silent at each restart. These rules go on without the agent, and a flush ends them together with
 * the rules that serve the VIP.
 */
import { addressBytes, FAMILIES, type Family, familyOf, inFamily } from "../../model/mod.ts";
import * as nft from "../../nft/json.ts";
import {
  type ChainBody,
  commandsOf,
  dynamicSet,
  flagSet,
  LEASE,
  leaseElement,
  replaceTable,
} from "../../nft/mod.ts";
import {
  checksum,
  EtherType,
  groupMac,
  LINK_ONLY_HOPS,
  macBytes,
  word,
} from "../../packet/ethernet.ts";
import { ALL_NODES, Arp, ICMPV6, Ndp, NdpFlag, NdpOption } from "../../packet/neighbour.ts";
import { MAX_VIPS } from "../timing.ts";
import { VRRP_PROTOCOL } from "../vrrp.ts";
import { HOP_LIMIT, tableNameOf, type VipLink } from "./link.ts";

/** The sets of the VIPs to answer for. The kernel itself deletes a VIP that it yields. */
export const ANSWERED: Readonly<Record<Family, string>> = { ip: "ip-vips", ip6: "ip6-vips" };

const ETHERNET = { to: nft.raw("ll", 0, 6), from: nft.raw("ll", 6, 6) };
const VLAN = { type: nft.raw("ll", 12, 2), control: nft.raw("ll", 14, 2), idMask: 0xfff };
const ARP = {
  operation: nft.raw("nh", 6, 2),
  /** Each of these two has a hardware address and then an IP address. */
  sender: nft.raw("nh", 8, 10),
  target: nft.raw("nh", 18, 10),
  senderIp: nft.raw("nh", 14, 4),
  targetIp: nft.raw("nh", 24, 4),
};
const IPV6 = {
  length: nft.raw("nh", 4, 2),
  saddr: nft.raw("nh", 8, 16),
  daddr: nft.raw("nh", 24, 16),
};
const NDP = {
  typeAndCode: nft.raw("th", 0, 2),
  /** The type, the code, the checksum and the flags. */
  header: nft.raw("th", 0, 8),
  target: nft.raw("th", 8, 16),
  option: nft.raw("th", 24, 8),
};
const NDP_BYTES = { bare: 24, withOption: 32 };
const UNSPECIFIED = nft.hex(addressBytes("::"));

const isType = (type: number): nft.Statement => nft.equals(nft.etherType, type);
const isProtocol = (protocol: number): nft.Statement => nft.equals(nft.l4proto, protocol);
const isOnLink = (family: Family): nft.Statement =>
  nft.equals(HOP_LIMIT[family], nft.hex([LINK_ONLY_HOPS]));
/** A frame with a VLAN id passes this interface's hook on the way to its VLAN's interface. */
const SKIP_VLANS: nft.Rule = [
  nft.equals(VLAN.type, nft.hex(word(EtherType.vlan))),
  nft.differs({ "&": [VLAN.control, VLAN.idMask] }, 0),
  nft.accept,
];

export function responderTable(
  link: VipLink,
  vips: readonly string[],
  leaseSeconds: number,
): nft.Command[] {
  const hook = { name: "ingress", priority: 0, type: "filter" } as const;
  return replaceTable("netdev", tableNameOf(link.index), [
    ["ingress", {
      hook: { ...hook, device: link.name },
      rules: [
        [isType(EtherType.arp), nft.goto("arp-request")],
        [isProtocol(ICMPV6), nft.goto("solicitation")],
        [isProtocol(VRRP_PROTOCOL), nft.goto("yield")],
      ],
      sets: FAMILIES.map((family) =>
        dynamicSet(ANSWERED[family], [nft.addressType(family)], MAX_VIPS)
      ),
      elements: vips.map((key) => ({ set: ANSWERED[familyOf(key)], key })),
    }],
    ...arpChains(link, inFamily("ip", vips)),
    ...ndpChains(link, inFamily("ip6", vips)),
    ["send-back", {
      rules: [[
        nft.setRaw(ETHERNET.to, ETHERNET.from),
        nft.setRaw(ETHERNET.from, nft.hex(macBytes(link.mac))),
        { fwd: { dev: link.index } },
      ]],
    }],
    ["yield", yieldChain()],
    // The agent renews the lease with a frame. A transaction every few seconds would make other
    // programs start their listings of the ruleset again, and a long one might never end.
    ["renew-lease", {
      hook: { ...hook, device: "lo" },
      rules: [[isProtocol(VRRP_PROTOCOL), nft.update(LEASE, nft.etherType, leaseSeconds)]],
      sets: [flagSet(LEASE)],
      elements: FAMILIES.map((family) => leaseElement(family, leaseSeconds)),
    }],
  ]);
}

/** Makes the kernel refuse to yield for `seconds` from now. */
export function responderLease(index: number, seconds: number): nft.Command[] {
  const add = FAMILIES.map((family) => leaseElement(family, seconds));
  return commandsOf({ family: "netdev", table: tableNameOf(index), flushSets: [LEASE], add });
}

function arpChains({ mac }: VipLink, vips: readonly string[]): [string, ChainBody][] {
  const isRequest = [isType(EtherType.arp), nft.equals(ARP.operation, nft.hex(word(Arp.REQUEST)))];
  return [
    ["arp-request", {
      rules: [SKIP_VLANS, [
        ...isRequest,
        nft.isIn(nft.arpTarget, ANSWERED.ip),
        nft.goto("arp-reply"),
      ]],
    }],
    ["arp-reply", {
      rules: vips.map(addressBytes).map((vip) => [
        nft.equals(ARP.targetIp, nft.hex(vip)),
        // Gratuitous ARP is a request too, but it expects no reply.
        nft.differs(ARP.senderIp, nft.hex(vip)),
        nft.setRaw(ARP.target, ARP.sender),
        nft.setRaw(ARP.sender, nft.hex([...macBytes(mac), ...vip])),
        nft.setRaw(ARP.operation, nft.hex(word(Arp.REPLY))),
        nft.goto("send-back"),
      ]),
    }],
  ];
}

function ndpChains({ mac }: VipLink, vips: readonly string[]): [string, ChainBody][] {
  const isIpv6 = isType(EtherType.ip6);
  const isSolicitation = nft.equals(NDP.typeAndCode, nft.hex([Ndp.SOLICITATION, 0]));
  // nftables corrects a checksum only when it writes an address, and then by the difference. So to
  // zero an address with a raw write, and then set it, adds the new value to the checksum.
  const setAndSum = (
    field: "saddr" | "daddr",
    value: nft.AddressField | string,
  ): nft.Statement[] => [
    nft.setRaw(IPV6[field], UNSPECIFIED),
    nft.setAddress(nft[field]("ip6"), value),
  ];
  return [
    ["solicitation", {
      rules: [SKIP_VLANS, [isIpv6, isSolicitation, isOnLink("ip6"), nft.goto("target")]],
    }],
    // Not every nft can load a rule that treats the target as an address. So each VIP has rules of its
    // own, and the lookup is of a copy in the destination address.
    ["target", {
      rules: vips.map((vip) => nft.hex(addressBytes(vip))).map((vip) => [
        nft.equals(NDP.target, vip),
        nft.setRaw(IPV6.daddr, vip),
        nft.goto("advertisement"),
      ]),
    }],
    ["advertisement", {
      rules: [
        [isIpv6, nft.isNotIn(nft.daddr("ip6"), ANSWERED.ip6), nft.drop],
        ...[true, false].flatMap((isDad) =>
          [true, false].map((isBare) => advertisementRule(mac, isDad, isBare))
        ),
        [nft.drop],
      ],
    }],
    ["addresses", {
      rules: vips.map((vip) => [
        isIpv6,
        nft.equals(nft.daddr("ip6"), vip),
        // The first of these only counts the target, which stays where it is.
        ...setAndSum("daddr", vip),
        ...setAndSum("daddr", nft.saddr("ip6")),
        ...setAndSum("saddr", vip),
        nft.goto("send-back"),
      ]),
    }],
  ];
}

/**
 * Writes all of an advertisement but its addresses, and a checksum that leaves them out (RFC 4861,
 * 7.2.4). Duplicate address detection has no source, and its answer goes to all nodes. A bare
 * solicitation has no option that ours could replace, and its sender needs none.
 */
function advertisementRule(mac: string, isDad: boolean, isBare: boolean): nft.Rule {
  const length = word(isBare ? NDP_BYTES.bare : NDP_BYTES.withOption);
  const option = isBare ? [] : [NdpOption.TARGET_MAC, 1, ...macBytes(mac)];
  const [type, flags] = [[Ndp.ADVERTISEMENT, 0], [
    NdpFlag.OVERRIDE | (isDad ? 0 : NdpFlag.SOLICITED),
    0,
    0,
    0,
  ]];
  const sum = word(checksum(length, word(ICMPV6), type, flags, option));
  const allNodes = addressBytes(ALL_NODES);
  return [
    ...isDad ? [nft.equals(IPV6.saddr, UNSPECIFIED)] : [],
    ...isBare
      ? [nft.equals(IPV6.length, nft.hex(length))]
      : [nft.setRaw(NDP.option, nft.hex(option)), nft.setRaw(IPV6.length, nft.hex(length))],
    nft.setRaw(NDP.header, nft.hex([...type, ...sum, ...flags])),
    ...isDad
      ? [
        nft.setRaw(IPV6.saddr, nft.hex(allNodes)),
        nft.setRaw(ETHERNET.from, nft.hex(macBytes(groupMac("ip6", allNodes)))),
      ]
      : [],
    nft.goto("addresses"),
  ];
}

/**
 * Once the agent's lease has ended, gives a VIP up to a backup that asks for it, with a VRRP packet
 * to the VIP itself. If no node asks, the VIP stays for as long as the agent is away.
 */
function yieldChain(): ChainBody {
  return {
    rules: [
      SKIP_VLANS,
      ...FAMILIES.flatMap((family) => {
        const isRequest = [
          isType(EtherType[family]),
          nft.isIn(nft.daddr(family), ANSWERED[family]),
        ];
        return [
          [...isRequest, nft.isIn(nft.etherType, LEASE), nft.drop],
          [
            ...isRequest,
            isOnLink(family),
            nft.deleteFrom(ANSWERED[family], nft.daddr(family)),
            nft.drop,
          ],
        ];
      }),
    ],
  };
}
