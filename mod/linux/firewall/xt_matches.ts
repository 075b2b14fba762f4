/** Evaluates iptables' commonest matches. iptables-nft and iptables-legacy encode them alike. */
import { CtState, CtStatus } from "../../../rules/nft/netlink/constants.ts";
import { allOf, invertedIf, type Match, type Packet, SYN } from "./model.ts";

// From xt_conntrack.h, xt_tcpudp.h and xt_multiport.h, in linux/netfilter.
const XT_CONNTRACK = { STATE: 1, STATUS: 1 << 6, STATE_DNAT: 1 << 7 };
const XT_TCP_INV = { SRCPT: 1, DSTPT: 2, FLAGS: 4 };
const XT_MULTIPORT_DESTINATION = 1;
/** Every flag of the conntrack match that selects a test. */
const CONNTRACK_TESTS = 0x1fff;

export function xtMatches(name: string, info: DataView, packet: Packet): Match {
  const { byteLength } = info;
  if (name === "comment") return true;
  if (name === "state") return (info.getUint32(0, true) & CtState.new) !== 0;
  if (name === "conntrack" && byteLength >= 154) return conntrack(info, packet);
  if (name === "udp") return ports(info, info.getUint8(8), packet);
  if (name === "tcp") return tcp(info, packet);
  if (name === "multiport" && byteLength >= 48) return multiport(info, packet);
  return undefined;
}

/** `info` is a `struct xt_conntrack_mtinfo2` or `xt_conntrack_mtinfo3`. */
function conntrack(info: DataView, { translated }: Packet): Match {
  const [flags, inverted, states, statuses] = [146, 148, 150, 152]
    .map((at) => info.getUint16(at, true));
  const test = (flag: number, bits: number): Match =>
    !(flags & flag) || invertedIf(inverted & flag, bits !== 0);
  return allOf([
    test(XT_CONNTRACK.STATE, states & (CtState.new | (translated ? XT_CONNTRACK.STATE_DNAT : 0))),
    test(XT_CONNTRACK.STATUS, statuses & (translated ? CtStatus.dnat : 0)),
    flags & CONNTRACK_TESTS & ~(XT_CONNTRACK.STATE | XT_CONNTRACK.STATUS) ? undefined : true,
  ]);
}

/** `info` is a `struct xt_tcp`. */
function tcp(info: DataView, packet: Packet): Match {
  const [option, mask, wanted, inverted] = [8, 9, 10, 11].map((at) => info.getUint8(at));
  return allOf([
    ports(info, inverted, packet),
    invertedIf(inverted & XT_TCP_INV.FLAGS, (SYN & mask) === wanted),
    option ? undefined : true,
  ]);
}

/** Tests the two port ranges that both `struct xt_tcp` and `struct xt_udp` start with. */
function ports(info: DataView, inverted: number, packet: Packet): Match {
  const within = (at: number, port?: number): Match => {
    const [low, high] = [info.getUint16(at, true), info.getUint16(at + 2, true)];
    if (low === 0 && high === 0xffff) return true;
    return port === undefined ? undefined : low <= port && port <= high;
  };
  return allOf([
    invertedIf(inverted & XT_TCP_INV.SRCPT, within(0)),
    invertedIf(inverted & XT_TCP_INV.DSTPT, within(4, packet.port)),
  ]);
}

/** `info` is a `struct xt_multiport_v1`. */
function multiport(info: DataView, { port }: Packet): Match {
  if (port === undefined || info.getUint8(0) !== XT_MULTIPORT_DESTINATION) return undefined;
  const portAt = (index: number): number => info.getUint16(2 + index * 2, true);
  let found = false;
  for (let index = 0; index < info.getUint8(1); index++) {
    const low = portAt(index);
    const high = info.getUint8(32 + index) ? portAt(++index) : low;
    found ||= low <= port && port <= high;
  }
  return invertedIf(info.getUint8(47), found);
}
