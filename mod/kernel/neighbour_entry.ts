/** One entry of the kernel's ARP or NDP cache, and having the kernel check it. */
import { macFromBytes } from "../../rules/lan/packet.ts";
import { addressBytes, familyOf } from "../../rules/model/mod.ts";
import {
  attribute,
  attributes,
  FAMILY_NUMBERS,
  hostUint32Bytes,
  Mode,
} from "../../rules/netlink/message.ts";
import { Errno, SystemError } from "./libc.ts";
import { changeOnce } from "./netlink/rtnetlink.ts";
import { NetlinkSocket } from "./netlink/socket.ts";

// From linux/rtnetlink.h and linux/neighbour.h.
const Request = { NEW: 28, DELETE: 29, GET: 30 };
const [STATE_AT, FLAGS_AT, HEADER_BYTES] = [8, 10, 12];
const Attr = { ADDRESS: 1, MAC: 2 };
const Flag = { USE: 1, PROXY: 8, EXTERNAL: 0x10 };
const State = { INCOMPLETE: 1, REACHABLE: 2, PROBE: 0x10, FAILED: 0x20, FIXED: 0xc0 };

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
  const [bits, mac] = [body[STATE_AT], attributes(body, HEADER_BYTES)[Attr.MAC]];
  if (bits & State.FIXED || body[FLAGS_AT] & Flag.EXTERNAL) return { state: "fixed" };
  if (!mac) return { state: bits & State.INCOMPLETE ? "asking" : "failed" };
  return { state: bits & State.REACHABLE ? "confirmed" : "remembered", mac: macFromBytes(mac) };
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
