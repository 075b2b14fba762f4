/**
 * Sends and receives raw Ethernet frames on one interface. It needs NET_RAW, and bypasses the
 * firewall.
 */
import { addressBytes, familyOf } from "../../../rules/model/mod.ts";
import { FAMILY_NUMBERS, hostUint32Bytes } from "../../../rules/netlink/message.ts";
import { EtherType } from "../../../rules/packet/ethernet.ts";
import { Arp, ICMPV6, Ndp } from "../../../rules/packet/neighbour.ts";
import { VRRP_PROTOCOL } from "../../../rules/vip/mod.ts";
import { checked, libc } from "../libc.ts";
import {
  attachFilter,
  Bpf,
  CLOEXEC,
  DISCARD,
  growQueue,
  type Instruction,
  KEEP,
  MSG_DONTWAIT,
  setOption,
  SOCK_DGRAM,
  SOCK_RAW,
} from "./options.ts";

// From sys/socket.h, linux/sockios.h, linux/if_packet.h, linux/if_ether.h and linux/filter.h.
const AF_PACKET = 17;
const [SOL_PACKET, PACKET_IGNORE_OUTGOING] = [263, 23];
const ETH_P_ALL = 3;
const SIOCGSTAMP = 0x8906n;
const LOOPBACK_INDEX = 1;
const SKF_AD = { OFF: -0x1000, VLAN_TAG: 44, VLAN_TAG_PRESENT: 48 };
/** The level and the option: IP_ADD_MEMBERSHIP, and IPV6_ADD_MEMBERSHIP. */
const ADD_MEMBERSHIP = { ip: [0, 35], ip6: [41, 20] } as const;
const ETH_FRAME_LEN = 1514;
/** The most that a small frame is expected to count against the socket's receive buffer. */
const QUEUED_FRAME_BYTES = 2048;

/**
 * Discards frames with a VLAN id, since they belong to a VLAN interface. It then loads the
 * EtherType for the instructions that follow.
 */
const UNTAGGED: readonly Instruction[] = [
  [Bpf.LOAD_WORD, SKF_AD.OFF + SKF_AD.VLAN_TAG_PRESENT],
  [Bpf.IF_EQUAL, 0, 3, 0],
  [Bpf.LOAD_WORD, SKF_AD.OFF + SKF_AD.VLAN_TAG],
  [Bpf.IF_ANY_BIT, 0xfff, 0, 1],
  DISCARD,
  [Bpf.LOAD_HALF, 12],
];

/**
 * Keeps a frame of this EtherType if it has these bytes, and otherwise discards it. Frames of other
 * types go on to the next instruction.
 */
function ofType(type: number, ...bytes: [at: number, value: number][]): Instruction[] {
  const tests = bytes.flatMap(([at, value]): Instruction[] => [
    [Bpf.LOAD_BYTE, at],
    [Bpf.IF_EQUAL, value, 1, 0],
    DISCARD,
  ]);
  return [[Bpf.IF_EQUAL, type, 0, tests.length + 1], ...tests, KEEP];
}

const FILTERS = {
  // VRRP advertisements.
  adverts: [
    ...ofType(EtherType.ip, [23, VRRP_PROTOCOL]),
    ...ofType(EtherType.ip6, [20, VRRP_PROTOCOL]),
    DISCARD,
  ],
  // Neighbour advertisements, ARP replies and gratuitous ARP.
  neighbours: [
    ...ofType(EtherType.ip6, [20, ICMPV6], [54, Ndp.ADVERTISEMENT]),
    // A gratuitous request has the same sender address (at 28) and target address (at 38).
    [Bpf.IF_EQUAL, EtherType.arp, 0, 7],
    [Bpf.LOAD_HALF, 20],
    [Bpf.IF_EQUAL, Arp.REPLY, 4, 0],
    [Bpf.LOAD_WORD, 28],
    [Bpf.COPY_TO_X, 0],
    [Bpf.LOAD_WORD, 38],
    [Bpf.IF_EQUAL_X, 0, 0, 1],
    KEEP,
    DISCARD,
  ],
  // Neighbour solicitations and ARP requests.
  solicitations: [
    ...ofType(EtherType.ip6, [20, ICMPV6], [54, Ndp.SOLICITATION]),
    ...ofType(EtherType.arp, [21, Arp.REQUEST]),
    DISCARD,
  ],
} satisfies Record<string, Instruction[]>;

const buffer = new Uint8Array(ETH_FRAME_LEN);
const timeval = new BigInt64Array(2);

export class PacketSocket implements Disposable {
  readonly #fd: number;
  #queueFrames = 0;
  #emptyAt = performance.now();

  constructor(index: number, filter: keyof typeof FILTERS) {
    // With protocol 0 the socket receives nothing until it is bound, so no frame skips the filter.
    const fd = libc().socket(AF_PACKET, SOCK_RAW | CLOEXEC, 0);
    this.#fd = checked(fd, "Cannot open a packet socket");
    try {
      attachFilter(fd, [...UNTAGGED, ...FILTERS[filter]]);
      setOption(fd, SOL_PACKET, PACKET_IGNORE_OUTGOING, 1);
      // Bind to every protocol. A socket bound to IP alone would get packets after the IP stack,
      // which would then have to clone every packet.
      const address = linkAddress(index);
      checked(libc().bind(fd, address, address.length), "Cannot listen on the interface");
    } catch (error) {
      this[Symbol.dispose]();
      throw error;
    }
  }

  /** Errors are ignored, since a frame can be lost on the wire too. */
  send(frame: Uint8Array): void {
    const bytes = frame as Uint8Array<ArrayBuffer>;
    libc().send(this.#fd, bytes, BigInt(frame.length), MSG_DONTWAIT);
  }

  sendOnLoopback(frame: Uint8Array): void {
    const [bytes, to] = [frame as Uint8Array<ArrayBuffer>, linkAddress(LOOPBACK_INDEX)];
    libc().sendto(this.#fd, bytes, BigInt(frame.length), MSG_DONTWAIT, to, to.length);
  }

  /** Reads up to `limit` queued frames. Returns false if more may be queued. */
  drain(limit: number, visit: (frame: Uint8Array) => void): boolean {
    if (limit > this.#queueFrames) {
      growQueue(this.#fd, (this.#queueFrames = limit) * QUEUED_FRAME_BYTES);
    }
    for (let count = 0; count < limit; count++) {
      const length = libc().recv(this.#fd, buffer, BigInt(ETH_FRAME_LEN), MSG_DONTWAIT);
      if (length < 0) {
        this.#emptyAt = performance.now();
        return true;
      }
      visit(buffer.subarray(0, length));
    }
    return false;
  }

  /**
   * How many milliseconds ago the last frame read arrived, so that a reader need not wake for each.
   * The kernel stamps frames from the first call on, by the wall clock, which may be stepped.
   */
  ageOfLast(): number {
    if (libc().ioctl(this.#fd, SIOCGSTAMP, timeval) < 0) return 0;
    const age = Date.now() - Number(timeval[0]) * 1000 - Number(timeval[1]) / 1000;
    return Math.max(0, Math.min(age, performance.now() - this.#emptyAt));
  }

  [Symbol.dispose](): void {
    libc().close(this.#fd);
  }
}

/** A `struct sockaddr_ll`. */
function linkAddress(index: number): Uint8Array<ArrayBuffer> {
  const address = new Uint8Array(20);
  address.set([AF_PACKET, 0, 0, ETH_P_ALL, ...hostUint32Bytes(index)]);
  return address;
}

/** Joins a multicast group, so that the network card and snooping switches pass its frames. */
export function joinGroup(index: number, group: string): Disposable {
  const family = familyOf(group);
  const fd = libc().socket(FAMILY_NUMBERS[family], SOCK_DGRAM | CLOEXEC, 0);
  checked(fd, "Cannot open a socket");
  const leave = (): void => void libc().close(fd);
  const anyAddress = family === "ip" ? [0, 0, 0, 0] : [];
  const request = Uint8Array.of(...addressBytes(group), ...anyAddress, ...hostUint32Bytes(index));
  const [level, option] = ADD_MEMBERSHIP[family];
  try {
    checked(libc().setsockopt(fd, level, option, request, request.length), `Cannot join ${group}`);
  } catch (error) {
    leave();
    throw error;
  }
  return { [Symbol.dispose]: leave };
}
