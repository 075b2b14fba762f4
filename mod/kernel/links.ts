/** Interfaces over netlink, since /sys may show another namespace's. */
import { attribute, attributes, hostUint32, hostUint32Bytes, text } from "./netlink/message.ts";
import { DumpInterrupted, NetlinkSocket } from "./netlink/socket.ts";

/** kube-proxy's IPVS mode puts every Service's address there, and may have left it behind. */
export const IPVS_INTERFACE = "kube-ipvs0";

export interface Link {
  readonly index: number;
  readonly name: string;
  /** `bridge`, `veth` and so on; empty for hardware. */
  readonly kind: string;
  readonly up: boolean;
  readonly loopback: boolean;
  /** Set by an administrator, as against by a packet capture. */
  readonly promiscuous: boolean;
  /** The index of its bridge or bond. */
  readonly master?: number;
  /** Whether its bridge may send a frame back out of it. */
  readonly hairpin: boolean;
}

// From linux/rtnetlink.h and linux/if_link.h.
const GET_LINK = 18;
const LINK_HEADER_BYTES = 16;
const LinkAttr = { NAME: 3, MASTER: 10, INFO: 18, FILTER: 29 };
const InfoAttr = { KIND: 1, PORT_KIND: 4, PORT_DATA: 5 };
const HAIRPIN_MODE = 4;
const SKIP_STATISTICS = 8;
const Flag = { UP: 1, LOOPBACK: 8, PROMISCUOUS: 0x100 };

export function listLinks(): Link[] {
  using socket = new NetlinkSocket("route");
  const filter = attribute(LinkAttr.FILTER, hostUint32Bytes(SKIP_STATISTICS));
  const links: Link[] = [];
  try {
    for (const { body } of socket.dump(GET_LINK, new Uint8Array(LINK_HEADER_BYTES), filter)) {
      links.push(decodeLink(body));
    }
  } catch (error) {
    // A pod came or went meanwhile, which matters to none of our checks.
    if (!(error instanceof DumpInterrupted)) throw error;
  }
  return links;
}

function decodeLink(body: Uint8Array): Link {
  const flags = hostUint32(body, 8);
  const link = attributes(body, LINK_HEADER_BYTES);
  const info = attributes(link[LinkAttr.INFO]);
  const master = link[LinkAttr.MASTER];
  return {
    index: hostUint32(body, 4),
    name: text(link[LinkAttr.NAME]),
    kind: text(info[InfoAttr.KIND]),
    up: (flags & Flag.UP) !== 0,
    loopback: (flags & Flag.LOOPBACK) !== 0,
    promiscuous: (flags & Flag.PROMISCUOUS) !== 0,
    master: master && hostUint32(master),
    hairpin: text(info[InfoAttr.PORT_KIND]) === "bridge" &&
      attributes(info[InfoAttr.PORT_DATA])[HAIRPIN_MODE]?.[0] === 1,
  };
}
