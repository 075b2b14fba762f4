/** Lists interfaces over rtnetlink, since /sys may show those of another network namespace. */
import { FAMILIES, type Family } from "../../../rules/model/mod.ts";
import {
  attribute,
  attributes,
  hostUint32,
  hostUint32Bytes,
  type Message,
  text,
} from "../../../rules/netlink/message.ts";
import { macFromBytes } from "../../../rules/packet/ethernet.ts";
import { sleep } from "../../async/mod.ts";
import { wholeDump } from "../netlink/rtnetlink.ts";
import { NetlinkSocket } from "../netlink/socket.ts";
import { ADDRESS_GROUPS } from "./addresses.ts";

// From linux/rtnetlink.h, linux/if_link.h, linux/if.h and linux/if_arp.h.
const RTM_GETLINK = 18;
const RTMGRP = { LINK: 1, IPV4_ROUTE: 0x40, IPV6_ROUTE: 0x400 };
const RTEXT_FILTER_SKIP_STATS = 8;
const IFLA = { ADDRESS: 1, IFNAME: 3, MASTER: 10, LINKINFO: 18, EXT_MASK: 29, LINK_NETNSID: 37 };
const IFLA_INFO = { KIND: 1, DATA: 2, SLAVE_KIND: 4, SLAVE_DATA: 5 };
const IFLA_BR_NF_CALL = { ip: 36, ip6: 37 };
const IFLA_BRPORT_MODE = 4;
const IFF = { UP: 1, LOOPBACK: 8, RUNNING: 0x40, NOARP: 0x80, PROMISC: 0x100 };
const ARPHRD_ETHER = 1;
const IFINFOMSG_BYTES = 16;
const PAUSE_MS = 100;

/** kube-proxy's IPVS mode puts every Service address on this interface, and may leave it behind. */
export const IPVS_INTERFACE = "kube-ipvs0";

export interface Link {
  readonly index: number;
  readonly name: string;
  /** The link type, such as `bridge` or `veth`. It is empty for hardware. */
  readonly kind: string;
  readonly up: boolean;
  /** Whether the interface is up and has a carrier. */
  readonly running: boolean;
  /** Present only for an Ethernet interface that uses ARP. */
  readonly mac?: string;
  readonly loopback: boolean;
  /** Whether an administrator set promiscuous mode. A packet capture does not count. */
  readonly promiscuous: boolean;
  /** The index of the bridge or bond that the interface belongs to. */
  readonly master?: number;
  /** Whether its bridge may send a frame back out of this port when the frame came in by it. */
  readonly hairpin: boolean;
  /** The families for which a bridge's own option, such as `nf_call_iptables`, is on. */
  readonly filters: readonly Family[];
  /** The id of the namespace that has a veth's other end. */
  readonly peerNamespace?: number;
}

export function listLinks(): Link[] {
  const filter = attribute(IFLA.EXT_MASK, hostUint32Bytes(RTEXT_FILTER_SKIP_STATS));
  return wholeDump(decodeLink, RTM_GETLINK, new Uint8Array(IFINFOMSG_BYTES), filter);
}

function decodeLink({ body }: Message): Link {
  const flags = hostUint32(body, 8);
  const link = attributes(body, IFINFOMSG_BYTES);
  const info = attributes(link[IFLA.LINKINFO]);
  const [master, peer] = [link[IFLA.MASTER], link[IFLA.LINK_NETNSID]];
  const mac = hostUint32(body) >>> 16 === ARPHRD_ETHER && !(flags & IFF.NOARP) &&
    link[IFLA.ADDRESS];
  const bridge = text(info[IFLA_INFO.KIND]) === "bridge" && attributes(info[IFLA_INFO.DATA]);
  return {
    index: hostUint32(body, 4),
    name: text(link[IFLA.IFNAME]),
    kind: text(info[IFLA_INFO.KIND]),
    up: (flags & IFF.UP) !== 0,
    running: (flags & IFF.RUNNING) !== 0,
    mac: mac ? macFromBytes(mac) : undefined,
    loopback: (flags & IFF.LOOPBACK) !== 0,
    promiscuous: (flags & IFF.PROMISC) !== 0,
    master: master && hostUint32(master),
    hairpin: text(info[IFLA_INFO.SLAVE_KIND]) === "bridge" &&
      attributes(info[IFLA_INFO.SLAVE_DATA])[IFLA_BRPORT_MODE]?.[0] === 1,
    filters: FAMILIES.filter((family) => bridge && bridge[IFLA_BR_NF_CALL[family]]?.[0]),
    peerNamespace: peer && hostUint32(peer),
  };
}

export function bridgeNames(links: readonly Link[]): string[] {
  return links.filter(({ kind }) => kind === "bridge").map(({ name }) => name).sort();
}

/**
 * Calls `changed` when an interface, an address or a route changes, at most once in `PAUSE_MS`. It
 * subscribes before it returns.
 */
export async function watchNetwork(changed: () => void, signal: AbortSignal): Promise<void> {
  using socket = new NetlinkSocket(
    "route",
    RTMGRP.LINK | RTMGRP.IPV4_ROUTE | RTMGRP.IPV6_ROUTE | ADDRESS_GROUPS,
  );
  for await (const _ of socket.wakeUps(signal)) {
    if (socket.hasNotification()) changed();
    await sleep(PAUSE_MS, signal);
  }
}
