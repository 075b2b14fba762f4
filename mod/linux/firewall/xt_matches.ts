/** iptables' commonest matches. Both back ends hand over the same bytes. */
import {
  allOf,
  invertedIf,
  type Match,
  type Packet,
  STATE_NEW,
  STATUS_DNAT,
  SYN,
} from "./model.ts";

const STATE_FLAG = 1, STATUS_FLAG = 1 << 6, ALL_FLAGS = 0x1fff;
const STATE_DNAT = 1 << 7;
const INVERT_SOURCE_PORT = 1, INVERT_PORT = 2, INVERT_TCP_FLAGS = 4;
const DESTINATION_PORTS = 1;

export function xtMatches(name: string, info: DataView, packet: Packet): Match {
  const { byteLength } = info;
  if (name === "comment") return true;
  if (name === "state") return (info.getUint32(0, true) & STATE_NEW) !== 0;
  if (name === "conntrack" && byteLength >= 154) return conntrack(info, packet);
  if (name === "udp") return ports(info, info.getUint8(8), packet);
  if (name === "tcp") return tcp(info, packet);
  if (name === "multiport" && byteLength >= 48) return multiport(info, packet);
  return undefined;
}

/** struct xt_conntrack_mtinfo2 and 3 */
function conntrack(info: DataView, { translated }: Packet): Match {
  const [flags, inverted, states, statuses] = [146, 148, 150, 152]
    .map((at) => info.getUint16(at, true));
  const test = (flag: number, bits: number): Match =>
    !(flags & flag) || invertedIf(inverted & flag, bits !== 0);
  return allOf([
    test(STATE_FLAG, states & (STATE_NEW | (translated ? STATE_DNAT : 0))),
    test(STATUS_FLAG, statuses & (translated ? STATUS_DNAT : 0)),
    flags & ALL_FLAGS & ~(STATE_FLAG | STATUS_FLAG) ? undefined : true,
  ]);
}

/** struct xt_tcp */
function tcp(info: DataView, packet: Packet): Match {
  const [option, mask, wanted, inverted] = [8, 9, 10, 11].map((at) => info.getUint8(at));
  return allOf([
    ports(info, inverted, packet),
    invertedIf(inverted & INVERT_TCP_FLAGS, (SYN & mask) === wanted),
    option ? undefined : true,
  ]);
}

/** What struct xt_tcp and xt_udp start with. */
function ports(info: DataView, inverted: number, packet: Packet): Match {
  const within = (at: number, port?: number): Match => {
    const [low, high] = [info.getUint16(at, true), info.getUint16(at + 2, true)];
    if (low === 0 && high === 0xffff) return true;
    return port === undefined ? undefined : low <= port && port <= high;
  };
  return allOf([
    invertedIf(inverted & INVERT_SOURCE_PORT, within(0)),
    invertedIf(inverted & INVERT_PORT, within(4, packet.port)),
  ]);
}

/** struct xt_multiport_v1 */
function multiport(info: DataView, { port }: Packet): Match {
  if (port === undefined || info.getUint8(0) !== DESTINATION_PORTS) return undefined;
  const portAt = (index: number): number => info.getUint16(2 + index * 2, true);
  let found = false;
  for (let index = 0; index < info.getUint8(1); index++) {
    const low = portAt(index);
    const high = info.getUint8(32 + index) ? portAt(++index) : low;
    found ||= low <= port && port <= high;
  }
  return invertedIf(info.getUint8(47), found);
}
