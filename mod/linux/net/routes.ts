/** Lists the host's routes, and looks one up as `ip route get` does. Neither needs a capability. */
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
const RTM_GETROUTE = 26;
const RT_TABLE_MAIN = 254;
const RTPROT_KERNEL = 2;
const RTA = {
  DST: 1,
  OIF: 4,
  GATEWAY: 5,
  PRIORITY: 6,
  PREFSRC: 7,
  MULTIPATH: 9,
  TABLE: 15,
  VIA: 18,
};
/** The offsets of `rtm_dst_len`, `rtm_protocol` and `rtm_type` in `struct rtmsg`, and its size. */
const [LENGTH_AT, PROTOCOL_AT, TYPE_AT, RTMSG_BYTES] = [1, 5, 7, 12];
/** The names of the route types, indexed by their RTN_ numbers. */
const TYPES =
  "unspec unicast local broadcast anycast multicast blackhole unreachable prohibit throw"
    .split(" ");

export interface Route {
  readonly cidr: string;
  /** The type as `ip route` spells it. `local` is for this host's own addresses. */
  readonly type: string;
  readonly table: number;
  /** Whether this is a unicast default route in the main table. */
  readonly isDefault: boolean;
  /** Whether the kernel added the route for one of the interface's addresses. */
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
  const header = new Uint8Array(RTMSG_BYTES);
  header[0] = FAMILY_NUMBERS[family];
  return wholeDump(
    ({ body }) => {
      // A kernel without this family answers with the routes of all others.
      const route = body[0] === header[0] ? decodeRoute(body, family) : undefined;
      return route && keep(route) ? route : undefined;
    },
    RTM_GETROUTE,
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

/** Returns a route look-up that caches its answers. They never expire, so do not keep it. */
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
  const header = new Uint8Array(RTMSG_BYTES);
  header.set([FAMILY_NUMBERS[family], bytes.length * 8]);
  try {
    const [{ body }] = socket.request(RTM_GETROUTE, header, attribute(RTA.DST, bytes));
    return decodeRoute(body, family);
  } catch (error) {
    // The kernel answers with an error for unreachable, prohibit and blackhole routes.
    if (error instanceof SystemError) return undefined;
    throw error;
  }
}

function decodeRoute(body: Uint8Array, family: Family): Route {
  const route = attributes(body, RTMSG_BYTES);
  const address = (bytes?: Uint8Array): string | undefined => bytes && addressFromBytes(bytes);
  const number = (bytes?: Uint8Array): number | undefined => bytes && hostUint32(bytes);
  const destination = address(route[RTA.DST]) ?? (family === "ip" ? "0.0.0.0" : "::");
  const [type, table] = [TYPES[body[TYPE_AT]] ?? "other", number(route[RTA.TABLE]) ?? 0];
  return {
    cidr: `${destination}/${body[LENGTH_AT]}`,
    type,
    table,
    isDefault: type === "unicast" && table === RT_TABLE_MAIN && body[LENGTH_AT] === 0,
    isConnected: body[PROTOCOL_AT] === RTPROT_KERNEL,
    isMultipath: route[RTA.MULTIPATH] !== undefined,
    index: number(route[RTA.OIF]),
    // RTA_VIA starts with an address family, since an IPv4 route may have an IPv6 next hop.
    gateway: address(route[RTA.GATEWAY] ?? route[RTA.VIA]?.subarray(2)),
    source: address(route[RTA.PREFSRC]),
    metric: number(route[RTA.PRIORITY]),
  };
}
