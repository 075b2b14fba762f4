/** The host's routes, and the kernel's own answer to `ip route get`. Neither needs a capability. */
import type { HostRoute } from "../../../rules/diagnose/mod.ts";
import { addressBytes, addressFromBytes, type Family, familyOf } from "../../../rules/model/mod.ts";
import {
  attribute,
  attributes,
  FAMILY_NUMBERS,
  hostUint32,
} from "../../../rules/netlink/message.ts";
import { SystemError } from "../libc.ts";
import { wholeDump } from "../netlink/rtnetlink.ts";
import { NetlinkSocket } from "../netlink/socket.ts";
import { listLinks } from "./links.ts";

// From linux/rtnetlink.h.
const GET_ROUTE = 26;
const HEADER_BYTES = 12;
const [LENGTH_AT, PROTOCOL_AT, TYPE_AT] = [1, 5, 7];
const MAIN_TABLE = 254;
const BY_KERNEL = 2;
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

export interface Route {
  readonly cidr: string;
  /** As `ip route` spells it. `local` is for this host's own addresses. */
  readonly type: string;
  readonly table: number;
  /** It is a unicast default route of the main table. */
  readonly isDefault: boolean;
  /** The kernel added the route for an address of its interface. */
  readonly isConnected: boolean;
  readonly isMultipath: boolean;
  /** The index of the outgoing interface. */
  readonly index?: number;
  readonly gateway?: string;
  readonly source?: string;
  readonly metric?: number;
}

/** The routes of every table. A node may have thousands, so `keep` filters them as they arrive. */
export function listRoutes(family: Family, keep: (route: Route) => boolean = () => true): Route[] {
  const header = new Uint8Array(HEADER_BYTES);
  header[0] = FAMILY_NUMBERS[family];
  return wholeDump(
    ({ body }) => {
      // A kernel without this family answers with the routes of all others.
      const route = body[0] === header[0] ? decodeRoute(body, family) : undefined;
      return route && keep(route) ? route : undefined;
    },
    GET_ROUTE,
    header,
  );
}

/** The default route with the lowest metric. */
export function defaultRoute(family: Family): Route | undefined {
  return listRoutes(family, ({ isDefault }) => isDefault).sort((a, b) =>
    (a.metric ?? 0) - (b.metric ?? 0)
  )[0];
}

export function listGatewayRoutes(family: Family): Route[] {
  return listRoutes(family, ({ type, gateway }) => type === "unicast" && gateway !== undefined);
}

/** Asks once for each address, so use it for one question only. */
export function hostRoutes(): (address: string) => HostRoute | undefined {
  const names = new Map(listLinks().map(({ index, name }) => [index, name]));
  const routes = new Map<string, HostRoute | undefined>();
  return (address) => {
    if (!routes.has(address)) routes.set(address, hostRouteTo(address, names));
    return routes.get(address);
  };
}

function hostRouteTo(address: string, names: ReadonlyMap<number, string>): HostRoute | undefined {
  const route = routeTo(address);
  return route && {
    own: route.type === "local",
    interface: names.get(route.index ?? 0),
    viaGateway: route.gateway !== undefined,
    source: route.source,
  };
}

/** The route that a packet from this host would take, if there is one. */
export function routeTo(address: string): Route | undefined {
  using socket = new NetlinkSocket("route");
  const [family, bytes] = [familyOf(address), Uint8Array.from(addressBytes(address))];
  const header = new Uint8Array(HEADER_BYTES);
  header.set([FAMILY_NUMBERS[family], bytes.length * 8]);
  try {
    const [{ body }] = socket.request(GET_ROUTE, header, attribute(Attr.DESTINATION, bytes));
    return decodeRoute(body, family);
  } catch (error) {
    // The kernel answers with an error for unreachable, prohibit and blackhole routes.
    if (error instanceof SystemError) return undefined;
    throw error;
  }
}

function decodeRoute(body: Uint8Array, family: Family): Route {
  const route = attributes(body, HEADER_BYTES);
  const address = (bytes?: Uint8Array): string | undefined => bytes && addressFromBytes(bytes);
  const number = (bytes?: Uint8Array): number | undefined => bytes && hostUint32(bytes);
  const destination = address(route[Attr.DESTINATION]) ?? (family === "ip" ? "0.0.0.0" : "::");
  const [type, table] = [TYPES[body[TYPE_AT]] ?? "other", number(route[Attr.TABLE]) ?? 0];
  return {
    cidr: `${destination}/${body[LENGTH_AT]}`,
    type,
    table,
    isDefault: type === "unicast" && table === MAIN_TABLE && body[LENGTH_AT] === 0,
    isConnected: body[PROTOCOL_AT] === BY_KERNEL,
    isMultipath: route[Attr.MULTIPATH] !== undefined,
    index: number(route[Attr.INTERFACE]),
    // RTA_VIA starts with an address family, since an IPv4 route may have an IPv6 next hop.
    gateway: address(route[Attr.GATEWAY] ?? route[Attr.VIA]?.subarray(2)),
    source: address(route[Attr.SOURCE]),
    metric: number(route[Attr.METRIC]),
  };
}
