/** The host's routes, and the kernel's own answer to `ip route get`. Neither needs a capability. */
import type { HostRoute } from "../../rules/inspect/mod.ts";
import { addressBytes, addressFromBytes, type Family, familyOf } from "../../rules/model/mod.ts";
import {
  attribute,
  attributes,
  FAMILY_NUMBERS,
  hostUint32,
  type Message,
} from "../../rules/netlink/message.ts";
import { SystemError } from "./libc.ts";
import { listLinks } from "./links.ts";
import { wholeDump } from "./netlink/rtnetlink.ts";
import { NetlinkSocket } from "./netlink/socket.ts";

// From linux/rtnetlink.h.
const GET_ROUTE = 26;
const HEADER_BYTES = 12;
const [TABLE_AT, TYPE_AT] = [4, 7];
const [UNICAST, LOCAL] = [1, 2];
const MAIN_TABLE = 254;
const RouteAttr = { DESTINATION: 1, INTERFACE: 4, GATEWAY: 5, METRIC: 6, SOURCE: 7, VIA: 18 };

export interface Route {
  /** In the main table. */
  readonly isDefault: boolean;
  /** Its interface's. */
  readonly index: number;
  readonly metric: number;
  readonly gateway?: string;
}

/** Where the kernel would send a packet of this host's. */
export interface Way {
  /** The address is one of this host's own. */
  readonly own: boolean;
  readonly index?: number;
  readonly gateway?: string;
  readonly source?: string;
}

/** The default routes, and those through a router. */
export function listRoutes(family: Family): Route[] {
  const header = new Uint8Array(HEADER_BYTES);
  header[0] = FAMILY_NUMBERS[family];
  return wholeDump(decodeRoute, GET_ROUTE, header);
}

function decodeRoute({ body }: Message): Route | undefined {
  const attrs = attributes(body, HEADER_BYTES);
  const [isDefault, gateway] = [
    !body[1] && body[TABLE_AT] === MAIN_TABLE,
    attrs[RouteAttr.GATEWAY],
  ];
  if (body[TYPE_AT] !== UNICAST || !isDefault && !gateway) return undefined;
  const [index, metric] = [RouteAttr.INTERFACE, RouteAttr.METRIC]
    .map((attr) => attrs[attr] ? hostUint32(attrs[attr]) : 0);
  return { isDefault, index, metric, gateway: gateway && addressFromBytes(gateway) };
}

/** Asks once for each address, so use it for one question only. */
export function hostRoutes(): (address: string) => HostRoute | undefined {
  const names = new Map(listLinks().map(({ index, name }) => [index, name]));
  const routes = new Map<string, HostRoute | undefined>();
  return (address) => {
    if (!routes.has(address)) routes.set(address, routeTo(address, names));
    return routes.get(address);
  };
}

function routeTo(address: string, names: ReadonlyMap<number, string>): HostRoute | undefined {
  const way = wayTo(address);
  return way && {
    own: way.own,
    interface: names.get(way.index ?? 0),
    viaGateway: way.gateway !== undefined,
    source: way.source,
  };
}

/** Undefined where there is no route. */
export function wayTo(address: string): Way | undefined {
  using socket = new NetlinkSocket("route");
  const bytes = Uint8Array.from(addressBytes(address));
  const header = new Uint8Array(HEADER_BYTES);
  header.set([FAMILY_NUMBERS[familyOf(address)], bytes.length * 8]);
  try {
    const [{ body }] = socket.request(GET_ROUTE, header, attribute(RouteAttr.DESTINATION, bytes));
    const route = attributes(body, HEADER_BYTES);
    const [link, source] = [route[RouteAttr.INTERFACE], route[RouteAttr.SOURCE]];
    // VIA starts with a family, since an IPv4 route may have an IPv6 router.
    const gateway = route[RouteAttr.GATEWAY] ?? route[RouteAttr.VIA]?.subarray(2);
    return {
      own: body[TYPE_AT] === LOCAL,
      index: link && hostUint32(link),
      gateway: gateway && addressFromBytes(gateway),
      source: source && addressFromBytes(source),
    };
  } catch (error) {
    // Unreachable, prohibited and black-holed each have an error of their own.
    if (error instanceof SystemError) return undefined;
    throw error;
  }
}
