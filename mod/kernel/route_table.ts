/** Every route of every table, over rtnetlink. It needs no capability. */
import { addressFromBytes, type Family } from "../../rules/model/mod.ts";
import {
  attributes,
  FAMILY_NUMBERS,
  hostUint32,
  type Message,
} from "../../rules/netlink/message.ts";
import { wholeDump } from "./netlink/rtnetlink.ts";

// From linux/rtnetlink.h.
const GET_ROUTE = 26;
const HEADER_BYTES = 12;
const [LENGTH_AT, PROTOCOL_AT, TYPE_AT] = [1, 5, 7];
const Attr = {
  DESTINATION: 1,
  INTERFACE: 4,
  GATEWAY: 5,
  METRIC: 6,
  SOURCE: 7,
  MULTIPATH: 9,
  TABLE: 15,
  VIA: 18,
};
const TYPES =
  "unspec unicast local broadcast anycast multicast blackhole unreachable prohibit throw"
    .split(" ");
const BY_KERNEL = 2;

export interface TableRoute {
  readonly cidr: string;
  /** As `ip route` spells it. */
  readonly type: string;
  readonly table: number;
  /** It came with an address of its interface. */
  readonly isConnected: boolean;
  readonly isMultipath: boolean;
  /** Its interface's. */
  readonly index?: number;
  readonly gateway?: string;
  readonly source?: string;
  readonly metric?: number;
}

export function listAllRoutes(family: Family): TableRoute[] {
  const header = new Uint8Array(HEADER_BYTES);
  header[0] = FAMILY_NUMBERS[family];
  return wholeDump((message) => decodeRoute(message, family), GET_ROUTE, header);
}

function decodeRoute({ body }: Message, family: Family): TableRoute | undefined {
  // A kernel without this family answers with the routes of all others.
  if (body[0] !== FAMILY_NUMBERS[family]) return undefined;
  const route = attributes(body, HEADER_BYTES);
  const address = (bytes?: Uint8Array): string | undefined => bytes && addressFromBytes(bytes);
  const number = (bytes?: Uint8Array): number | undefined => bytes && hostUint32(bytes);
  const destination = address(route[Attr.DESTINATION]) ?? (family === "ip" ? "0.0.0.0" : "::");
  return {
    cidr: `${destination}/${body[LENGTH_AT]}`,
    type: TYPES[body[TYPE_AT]] ?? "other",
    table: number(route[Attr.TABLE]) ?? 0,
    isConnected: body[PROTOCOL_AT] === BY_KERNEL,
    isMultipath: route[Attr.MULTIPATH] !== undefined,
    index: number(route[Attr.INTERFACE]),
    gateway: address(route[Attr.GATEWAY] ?? route[Attr.VIA]?.subarray(2)),
    source: address(route[Attr.SOURCE]),
    metric: number(route[Attr.METRIC]),
  };
}
