/** Whole Ethernet frames on one interface. It takes NET_RAW, and passes no firewall. */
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
  SOCK_RAW,
} from "./options.ts";

// From linux/if_packet.h, linux/filter.h and linux/in.h.
const AF_PACKET = 17;
const SOCK_DGRAM = 2;
const [SOL_PACKET, IGNORE_OUTGOING] = [263, 23];
const EVERY_PROTOCOL = [0, 3];
const Ancillary = { VLAN_TAG: -0x1000 + 44, HAS_VLAN_TAG: -0x1000 + 48 };
const JOIN_GROUP = { ip: [0, 35], ip6: [41, 20] } as const;
const FRAME_BYTES = 1514;
/** What the kernel may charge for a small frame. */
const QUEUED_FRAME_BYTES = 2048;

/** Leaves the frame's type loaded. A tagged frame is another interface's. */
const UNTAGGED: readonly Instruction[] = [
  [Bpf.LOAD_WORD, Ancillary.HAS_VLAN_TAG],
  [Bpf.IF_EQUAL, 0, 3, 0],
  [Bpf.LOAD_WORD, Ancillary.VLAN_TAG],
  [Bpf.IF_ANY_BIT, 0xfff, 0, 1],
  DISCARD,
  [Bpf.LOAD_HALF, 12],
];

/** For one type of frame: keeps it if it has these bytes, and else discards it. */
function ofType(type: number, ...bytes: [at: number, value: number][]): Instruction[] {
  const tests = bytes.flatMap(([at, value]): Instruction[] => [
    [Bpf.LOAD_BYTE, at],
    [Bpf.IF_EQUAL, value, 1, 0],
    DISCARD,
  ]);
  return [[Bpf.IF_EQUAL, type, 0, tests.length + 1], ...tests, KEEP];
}

const FILTERS = {
  adverts: [
    ...ofType(EtherType.ip, [23, VRRP_PROTOCOL]),
    ...ofType(EtherType.ip6, [20, VRRP_PROTOCOL]),
    DISCARD,
  ],
  claims: [
    ...ofType(EtherType.ip6, [20, ICMPV6], [54, Ndp.ADVERTISEMENT]),
    // An ARP reply, or a request for the sender's own address.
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
} satisfies Record<string, Instruction[]>;

const buffer = new Uint8Array(FRAME_BYTES);

export class PacketSocket implements Disposable {
  readonly #fd: number;
  #mostFrames = 0;

  constructor(index: number, hears: keyof typeof FILTERS) {
    // With no protocol it hears nothing until it is bound, and by then it has its filter.
    const fd = libc().socket(AF_PACKET, SOCK_RAW | CLOEXEC, 0);
    this.#fd = checked(fd, "Cannot open a packet socket");
    try {
      attachFilter(fd, [...UNTAGGED, ...FILTERS[hears]]);
      libc().setsockopt(fd, SOL_PACKET, IGNORE_OUTGOING, hostUint32Bytes(1), 4);
      // Bound to IP alone, it would come after the IP stack, which would then clone every packet.
      const address = new Uint8Array(20);
      address.set([AF_PACKET, 0, ...EVERY_PROTOCOL, ...hostUint32Bytes(index)]);
      checked(libc().bind(fd, address, address.length), "Cannot listen on the interface");
    } catch (error) {
      this[Symbol.dispose]();
      throw error;
    }
  }

  /** A frame that cannot go is lost, as it might be on the wire. */
  send(frame: Uint8Array): void {
    const bytes = frame as Uint8Array<ArrayBuffer>;
    libc().send(this.#fd, bytes, BigInt(frame.length), MSG_DONTWAIT);
  }

  /** Reads what waits, `most` frames at most. False if there may have been more. */
  drain(most: number, visit: (frame: Uint8Array) => void): boolean {
    if (most > this.#mostFrames) {
      growQueue(this.#fd, (this.#mostFrames = most) * QUEUED_FRAME_BYTES);
    }
    for (let count = 0; count < most; count++) {
      const length = libc().recv(this.#fd, buffer, BigInt(FRAME_BYTES), MSG_DONTWAIT);
      if (length < 0) return true;
      visit(buffer.subarray(0, length));
    }
    return false;
  }

  [Symbol.dispose](): void {
    libc().close(this.#fd);
  }
}

/** Has the network card, and switches that snoop, pass a multicast group's frames. */
export function joinGroup(index: number, group: string): Disposable {
  const family = familyOf(group);
  const fd = libc().socket(FAMILY_NUMBERS[family], SOCK_DGRAM | CLOEXEC, 0);
  checked(fd, "Cannot open a socket");
  const leave = (): void => void libc().close(fd);
  const anyAddress = family === "ip" ? [0, 0, 0, 0] : [];
  const request = Uint8Array.of(...addressBytes(group), ...anyAddress, ...hostUint32Bytes(index));
  const [level, option] = JOIN_GROUP[family];
  try {
    checked(libc().setsockopt(fd, level, option, request, request.length), `Cannot join ${group}`);
  } catch (error) {
    leave();
    throw error;
  }
  return { [Symbol.dispose]: leave };
}
