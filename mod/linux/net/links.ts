/** Interfaces over netlink, since /sys may show another namespace's. */
import {
  attribute,
  attributes,
  hostUint32,
  hostUint32Bytes,
  type Message,
  text,
} from "../../../rules/netlink/message.ts";
import { macFromBytes } from "../../../rules/packet/ethernet.ts";
import { wholeDump } from "../netlink/rtnetlink.ts";
import { NetlinkSocket } from "../netlink/socket.ts";
import { ADDRESS_GROUPS, isRenewal } from "./addresses.ts";

/** kube-proxy's IPVS mode puts every Service's address there, and may have left it behind. */
export const IPVS_INTERFACE = "kube-ipvs0";

export interface Link {
  readonly index: number;
  readonly name: string;
  /** `bridge`, `veth` and so on; empty for hardware. */
  readonly kind: string;
  readonly up: boolean;
  /** It is up and has a carrier. */
  readonly running: boolean;
  /** Only for an Ethernet interface that speaks ARP. */
  readonly mac?: string;
  readonly loopback: boolean;
  /** Set by an administrator, as against by a packet capture. */
  readonly promiscuous: boolean;
  /** The index of its bridge or bond. */
  readonly master?: number;
  /** Whether its bridge may send a frame back out of it. */
  readonly hairpin: boolean;
  /** The id of the namespace that has a veth's other end. */
  readonly peerNamespace?: number;
}

// From linux/rtnetlink.h and linux/if_link.h.
const GET_LINK = 18;
const LINK_HEADER_BYTES = 16;
const LinkAttr = { MAC: 1, NAME: 3, MASTER: 10, INFO: 18, FILTER: 29, PEER_NAMESPACE: 37 };
const InfoAttr = { KIND: 1, PORT_KIND: 4, PORT_DATA: 5 };
const ETHERNET = 1;
const HAIRPIN_MODE = 4;
const SKIP_STATISTICS = 8;
const Flag = { UP: 1, LOOPBACK: 8, RUNNING: 0x40, NO_ARP: 0x80, PROMISCUOUS: 0x100 };

export function listLinks(): Link[] {
  const filter = attribute(LinkAttr.FILTER, hostUint32Bytes(SKIP_STATISTICS));
  return wholeDump(decodeLink, GET_LINK, new Uint8Array(LINK_HEADER_BYTES), filter);
}

function decodeLink({ body }: Message): Link {
  const flags = hostUint32(body, 8);
  const link = attributes(body, LINK_HEADER_BYTES);
  const info = attributes(link[LinkAttr.INFO]);
  const [master, peer] = [link[LinkAttr.MASTER], link[LinkAttr.PEER_NAMESPACE]];
  const mac = hostUint32(body) >>> 16 === ETHERNET && !(flags & Flag.NO_ARP) && link[LinkAttr.MAC];
  return {
    index: hostUint32(body, 4),
    name: text(link[LinkAttr.NAME]),
    kind: text(info[InfoAttr.KIND]),
    up: (flags & Flag.UP) !== 0,
    running: (flags & Flag.RUNNING) !== 0,
    mac: mac ? macFromBytes(mac) : undefined,
    loopback: (flags & Flag.LOOPBACK) !== 0,
    promiscuous: (flags & Flag.PROMISCUOUS) !== 0,
    master: master && hostUint32(master),
    hairpin: text(info[InfoAttr.PORT_KIND]) === "bridge" &&
      attributes(info[InfoAttr.PORT_DATA])[HAIRPIN_MODE]?.[0] === 1,
    peerNamespace: peer && hostUint32(peer),
  };
}

export function bridgeNames(links: readonly Link[]): string[] {
  return links.filter(({ kind }) => kind === "bridge").map(({ name }) => name).sort();
}

const LINK_GROUP = 1;

/** For a caller that wakes often anyway. It listens from the moment that it is made. */
export class LinkChanges implements Disposable {
  readonly #socket = new NetlinkSocket("route", LINK_GROUP | ADDRESS_GROUPS);

  /** Whether an interface or an address has changed since the last call. */
  happened(): boolean {
    return this.#socket.hasNews((message) => !isRenewal(message));
  }

  [Symbol.dispose](): void {
    this.#socket[Symbol.dispose]();
  }
}
