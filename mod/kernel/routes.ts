/** The kernel's own answer to `ip route get`. It needs no capability. */
import type { HostRoute } from "../../rules/inspect/mod.ts";
import { addressBytes, addressFromBytes, familyOf } from "../../rules/model/mod.ts";
import { SystemError } from "./libc.ts";
import { listLinks } from "./links.ts";
import { attribute, attributes, hostUint32 } from "./netlink/message.ts";
import { FAMILY_NUMBERS, NetlinkSocket } from "./netlink/socket.ts";

// From linux/rtnetlink.h.
const GET_ROUTE = 26;
const HEADER_BYTES = 12;
const TYPE_AT = 7;
const LOCAL = 2;
const RouteAttr = { DESTINATION: 1, INTERFACE: 4, GATEWAY: 5, SOURCE: 7, VIA: 18 };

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
  using socket = new NetlinkSocket("route");
  const bytes = Uint8Array.from(addressBytes(address));
  const header = new Uint8Array(HEADER_BYTES);
  header.set([FAMILY_NUMBERS[familyOf(address)], bytes.length * 8]);
  try {
    const [{ body }] = socket.request(GET_ROUTE, header, attribute(RouteAttr.DESTINATION, bytes));
    const route = attributes(body, HEADER_BYTES);
    const [link, source] = [route[RouteAttr.INTERFACE], route[RouteAttr.SOURCE]];
    return {
      own: body[TYPE_AT] === LOCAL,
      interface: link && names.get(hostUint32(link)),
      viaGateway: Boolean(route[RouteAttr.GATEWAY] ?? route[RouteAttr.VIA]),
      source: source && addressFromBytes(source),
    };
  } catch (error) {
    // Unreachable, prohibited and black-holed each have an error of their own.
    if (error instanceof SystemError) return undefined;
    throw error;
  }
}
