/** Reads and changes the kernel's ARP and NDP caches. */
import { addressBytes, addressFromBytes, familyOf } from "../../../rules/model/mod.ts";
import {
  attribute,
  attributes,
  FAMILY_NUMBERS,
  hostUint32,
  hostUint32Bytes,
  Mode,
} from "../../../rules/netlink/message.ts";
import { macFromBytes } from "../../../rules/packet/ethernet.ts";
import type { Station } from "../../../rules/packet/neighbour.ts";
import { unlessMissing } from "../libc.ts";
import { changeOnce, wholeDump } from "../netlink/rtnetlink.ts";
import { NetlinkSocket } from "../netlink/socket.ts";

// From linux/rtnetlink.h and linux/neighbour.h.
const RTM = { NEWNEIGH: 28, DELNEIGH: 29, GETNEIGH: 30 };
const NDA = { DST: 1, LLADDR: 2, CACHEINFO: 3, IFINDEX: 8 };
const NTF = { USE: 1, PROXY: 8, EXT_LEARNED: 0x10 };
const NUD = {
  NONE: 0,
  INCOMPLETE: 1,
  REACHABLE: 2,
  STALE: 4,
  PROBE: 0x10,
  NOARP: 0x40,
  PERMANENT: 0x80,
};
/** The offsets of `ndm_ifindex`, `ndm_state` and `ndm_flags` in `struct ndmsg`, and its size. */
const [INDEX_AT, STATE_AT, FLAGS_AT, NDMSG_BYTES] = [4, 8, 10, 12];

export interface Neighbour {
  readonly index: number;
  readonly address: string;
}

interface NeighbourEntry {
  /**
   * In the words of `ip neighbour`, `asking` is INCOMPLETE, `confirmed` is REACHABLE, and
   * `remembered` is STALE, DELAY or PROBE. `fixed` is PERMANENT, NOARP or extern_learn.
   */
  readonly state: "asking" | "failed" | "confirmed" | "remembered" | "fixed";
  readonly mac?: string;
}

export function readNeighbour(neighbour: Neighbour): NeighbourEntry | undefined {
  const body = get(neighbour, 0);
  if (!body) return undefined;
  const { state, mac } = decodeEntry(body);
  // Hide a fixed entry's MAC address. Callers probe an entry that has one, which would turn a fixed
  // entry into a dynamic one.
  return state === "fixed" ? { state } : { state, mac };
}

/** Lists an interface's neighbours that have a MAC address, the most recently confirmed first. */
export function listNeighbours(index: number): Station[] {
  return wholeDump(
    ({ body }) => {
      const { address, mac, age } = decodeEntry(body);
      // NOARP entries are skipped, since they are for multicast and broadcast addresses.
      return address && mac && !(body[STATE_AT] & NUD.NOARP) ? { address, mac, age } : undefined;
    },
    RTM.GETNEIGH,
    new Uint8Array(NDMSG_BYTES),
    attribute(NDA.IFINDEX, hostUint32Bytes(index)),
  ).sort((a, b) => a.age - b.age);
}

function decodeEntry(body: Uint8Array): NeighbourEntry & { address?: string; age: number } {
  const { [NDA.DST]: address, [NDA.LLADDR]: mac, [NDA.CACHEINFO]: times } = attributes(
    body,
    NDMSG_BYTES,
  );
  return {
    address: address && addressFromBytes(address),
    mac: mac && macFromBytes(mac),
    age: times ? hostUint32(times) : Infinity,
    state: stateOf(body[STATE_AT], body[FLAGS_AT], mac !== undefined),
  };
}

function stateOf(bits: number, flags: number, hasMac: boolean): NeighbourEntry["state"] {
  if (bits & (NUD.NOARP | NUD.PERMANENT) || flags & NTF.EXT_LEARNED) return "fixed";
  if (!hasMac) return bits & NUD.INCOMPLETE ? "asking" : "failed";
  return bits & NUD.REACHABLE ? "confirmed" : "remembered";
}

/** Whether this host has a proxy entry for the address, as `ip neighbour add proxy` creates. */
export function isProxied(neighbour: Neighbour): boolean {
  return get(neighbour, NTF.PROXY) !== undefined;
}

/**
 * Keeps an interface in these solicited-node groups, and in no others by this means, so that the
 * network card and snooping switches pass their frames. A socket's membership would end with the
 * process. A proxy entry's lasts, and one for the group's own address never causes an answer.
 */
export function setSolicitedGroups(index: number, groups: readonly string[]): void {
  const [header] = encodeEntry({ index: 0, address: "::" }, 0, NTF.PROXY);
  const joined = new Set(wholeDump(
    ({ body }) => {
      const { address } = decodeEntry(body);
      return hostUint32(body, INDEX_AT) === index && address?.startsWith("ff02::1:ff")
        ? address
        : undefined;
    },
    RTM.GETNEIGH,
    header,
  ));
  const change = (type: number, mode: number, address: string): void =>
    changeOnce(type, mode, ...encodeEntry({ index, address }, 0, NTF.PROXY));
  for (const group of groups) if (!joined.delete(group)) change(RTM.NEWNEIGH, Mode.CREATE, group);
  for (const group of joined) change(RTM.DELNEIGH, 0, group);
}

/**
 * Makes the kernel resolve the address by broadcast or multicast, as a packet to it would. Do not
 * use this on a fixed entry. It needs NET_ADMIN.
 */
export function resolveNeighbour(neighbour: Neighbour): void {
  changeOnce(RTM.NEWNEIGH, Mode.CREATE, ...encodeEntry(neighbour, 0, NTF.USE));
}

/**
 * Makes the kernel probe the cached MAC address by unicast. Packets still flow to that address
 * meanwhile. It needs NET_ADMIN.
 */
export function confirmNeighbour(neighbour: Neighbour): void {
  changeOnce(RTM.NEWNEIGH, 0, ...encodeEntry(neighbour, NUD.PROBE, 0));
}

/**
 * Makes the kernel send one ARP request or neighbour solicitation now. While it waits for an answer
 * it sends only one a second, so the entry is first taken out of that state. It needs NET_ADMIN.
 */
export function solicitNeighbour(neighbour: Neighbour): void {
  const { state, mac } = readNeighbour(neighbour) ?? {};
  if (state === "fixed") return;
  if (state) changeOnce(RTM.NEWNEIGH, 0, ...encodeEntry(neighbour, mac ? NUD.STALE : NUD.NONE, 0));
  if (mac) confirmNeighbour(neighbour);
  else resolveNeighbour(neighbour);
}

export function deleteNeighbour(neighbour: Neighbour): void {
  changeOnce(RTM.DELNEIGH, 0, ...encodeEntry(neighbour, 0, 0));
}

function get(neighbour: Neighbour, flags: number): Uint8Array | undefined {
  const socket = new NetlinkSocket("route");
  try {
    return unlessMissing(() => socket.request(RTM.GETNEIGH, ...encodeEntry(neighbour, 0, flags)))
      ?.[0].body;
  } finally {
    socket[Symbol.dispose]();
  }
}

function encodeEntry({ index, address }: Neighbour, state: number, flags: number): Uint8Array[] {
  const family = FAMILY_NUMBERS[familyOf(address)];
  return [
    Uint8Array.of(family, 0, 0, 0, ...hostUint32Bytes(index), state, 0, flags, 0),
    attribute(NDA.DST, Uint8Array.from(addressBytes(address))),
  ];
}
