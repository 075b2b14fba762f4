/** The kernel's ARP and NDP caches. */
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
import { Errno, SystemError } from "../libc.ts";
import { changeOnce, wholeDump } from "../netlink/rtnetlink.ts";
import { NetlinkSocket } from "../netlink/socket.ts";

// From linux/rtnetlink.h and linux/neighbour.h.
const Request = { NEW: 28, DELETE: 29, GET: 30 };
const [STATE_AT, FLAGS_AT, HEADER_BYTES] = [8, 10, 12];
const Attr = { ADDRESS: 1, MAC: 2, CACHE_INFO: 3, INTERFACE: 8 };
const Flag = { USE: 1, PROXY: 8, EXTERNAL: 0x10 };
const State = { INCOMPLETE: 1, REACHABLE: 2, PROBE: 0x10, NOARP: 0x40, PERMANENT: 0x80 };

export interface Neighbour {
  readonly index: number;
  readonly address: string;
}

export interface NeighbourEntry {
  /** `fixed` is somebody's setting, and `remembered` an answer that may be old. */
  readonly state: "asking" | "failed" | "confirmed" | "remembered" | "fixed";
  readonly mac?: string;
}

export function readNeighbour(neighbour: Neighbour): NeighbourEntry | undefined {
  const body = get(neighbour, 0);
  if (!body) return undefined;
  const { state, mac } = decodeEntry(body);
  // Callers confirm an entry that has a MAC address, which would undo a fixed one.
  return state === "fixed" ? { state } : { state, mac };
}

/** The hosts that one interface has a MAC address for, the most recently confirmed first. */
export function listNeighbours(index: number): Station[] {
  return wholeDump(
    ({ body }) => {
      const { address, mac, age } = decodeEntry(body);
      // Entries that need no ARP are those of multicast and broadcast addresses.
      return address && mac && !(body[STATE_AT] & State.NOARP) ? { address, mac, age } : undefined;
    },
    Request.GET,
    new Uint8Array(HEADER_BYTES),
    attribute(Attr.INTERFACE, hostUint32Bytes(index)),
  ).sort((a, b) => a.age - b.age);
}

function decodeEntry(body: Uint8Array): NeighbourEntry & { address?: string; age: number } {
  const { [Attr.ADDRESS]: address, [Attr.MAC]: mac, [Attr.CACHE_INFO]: times } = attributes(
    body,
    HEADER_BYTES,
  );
  return {
    address: address && addressFromBytes(address),
    mac: mac && macFromBytes(mac),
    age: times ? hostUint32(times) : Infinity,
    state: stateOf(body[STATE_AT], body[FLAGS_AT], mac !== undefined),
  };
}

function stateOf(bits: number, flags: number, hasMac: boolean): NeighbourEntry["state"] {
  if (bits & (State.NOARP | State.PERMANENT) || flags & Flag.EXTERNAL) return "fixed";
  if (!hasMac) return bits & State.INCOMPLETE ? "asking" : "failed";
  return bits & State.REACHABLE ? "confirmed" : "remembered";
}

/** Whether this host answers in the address's stead, by `ip neighbour add proxy`. */
export function isProxied(neighbour: Neighbour): boolean {
  return get(neighbour, Flag.PROXY) !== undefined;
}

/** Asks the whole link, as a packet for it would. Not for a fixed entry. Takes NET_ADMIN. */
export function askForNeighbour(neighbour: Neighbour): void {
  changeOnce(Request.NEW, Mode.CREATE, ...naming(neighbour, 0, Flag.USE));
}

/** Asks the host that is remembered, to which packets go on flowing. Takes NET_ADMIN. */
export function confirmNeighbour(neighbour: Neighbour): void {
  changeOnce(Request.NEW, 0, ...naming(neighbour, State.PROBE, 0));
}

export function forgetNeighbour(neighbour: Neighbour): void {
  changeOnce(Request.DELETE, 0, ...naming(neighbour, 0, 0));
}

function get(neighbour: Neighbour, flags: number): Uint8Array | undefined {
  const socket = new NetlinkSocket("route");
  try {
    return socket.request(Request.GET, ...naming(neighbour, 0, flags))[0].body;
  } catch (error) {
    if (!(error instanceof SystemError && error.errno === Errno.ENOENT)) throw error;
  } finally {
    socket[Symbol.dispose]();
  }
}

function naming({ index, address }: Neighbour, state: number, flags: number): Uint8Array[] {
  const family = FAMILY_NUMBERS[familyOf(address)];
  return [
    Uint8Array.of(family, 0, 0, 0, ...hostUint32Bytes(index), state, 0, flags, 0),
    attribute(Attr.ADDRESS, Uint8Array.from(addressBytes(address))),
  ];
}
