/** The host's own addresses, over rtnetlink. None of this needs a capability. */
import type { Family, Host } from "../../rules/model/mod.ts";
import { addressFromBytes, FAMILIES, familyOf, isUnicast } from "../../rules/model/mod.ts";
import { sleep } from "../async/mod.ts";
import { IPVS_INTERFACE, listLinks } from "./links.ts";
import { attributes, hostUint32, text } from "./netlink/message.ts";
import { DumpInterrupted, FAMILY_NUMBERS, NetlinkSocket } from "./netlink/socket.ts";
import { KernelFiles } from "./sysctl.ts";

// From linux/rtnetlink.h and linux/if_addr.h.
const Get = { ADDRESSES: 22, ROUTES: 26 };
const AddressAttr = { ADDRESS: 1, LOCAL: 2, LABEL: 3 };
const RouteAttr = { INTERFACE: 4, METRIC: 6 };
const ADDRESS_GROUPS = 0x10 | 0x100;
const SECONDARY_OR_TEMPORARY = 1;
const MAIN_TABLE = 254;
const UNICAST_ROUTE = 1;
const LINK_LOCAL = /^fe[89ab][0-9a-f]:/;
const TCP_BE_LIBERAL = "/proc/sys/net/netfilter/nf_conntrack_tcp_be_liberal";
/** An address mostly comes with its routes, a moment later. */
const SETTLE_MS = 100;

interface InterfaceAddress {
  readonly address: string;
  readonly index: number;
  readonly lasting: boolean;
  readonly label: string;
}

export function readHost(families: readonly Family[] = FAMILIES): Host {
  using socket = new NetlinkSocket("route");
  while (true) {
    try {
      const all = readAddresses(socket);
      const ipvs = all.find(({ label }) => label === IPVS_INTERFACE)?.index;
      const own = all.filter(({ index }) => index !== ipvs);
      const names = new Map(listLinks().map(({ index, name }) => [index, name]));
      // Some network plugins give every pod's interface the same address.
      const placements = [...Map.groupBy(own, ({ address }) => address).values()]
        .map(([{ address, index, lasting }]) => ({
          address,
          interface: names.get(index) ?? "",
          lasting,
        }));
      return {
        families,
        addresses: placements.map(({ address }) => address),
        placements,
        tcpIsLiberal: Boolean(new KernelFiles().readNumber(TCP_BE_LIBERAL)),
        defaultAddresses: families.flatMap((family) => defaultAddress(socket, family, own) ?? []),
      };
    } catch (error) {
      if (!(error instanceof DumpInterrupted)) throw error;
    }
  }
}

/** Listens from the moment of the call. */
export async function watchAddresses(changed: () => void, signal: AbortSignal): Promise<void> {
  using socket = new NetlinkSocket("route", ADDRESS_GROUPS);
  for await (const _ of socket.wakeUps(signal)) {
    await sleep(SETTLE_MS);
    socket.drain();
    changed();
  }
}

function readAddresses(socket: NetlinkSocket): InterfaceAddress[] {
  const found: InterfaceAddress[] = [];
  for (const { body } of socket.dump(Get.ADDRESSES, new Uint8Array(8))) {
    const attrs = attributes(body, 8);
    // On a point-to-point link ADDRESS is the peer's.
    const bytes = attrs[AddressAttr.LOCAL] ?? attrs[AddressAttr.ADDRESS];
    if (!bytes || !Object.values(FAMILY_NUMBERS).includes(body[0])) continue;
    const address = addressFromBytes(bytes);
    if (!isUnicast(address) || LINK_LOCAL.test(address)) continue;
    found.push({
      address,
      index: hostUint32(body, 4),
      lasting: !(body[2] & SECONDARY_OR_TEMPORARY),
      label: text(attrs[AddressAttr.LABEL]),
    });
  }
  return found;
}

/** On the interface of the best default route; on an air-gapped host with none, the first. */
function defaultAddress(
  socket: NetlinkSocket,
  family: Family,
  addresses: readonly InterfaceAddress[],
): string | undefined {
  const candidates = addresses.filter((each) => each.lasting && familyOf(each.address) === family);
  if (new Set(candidates.map(({ index }) => index)).size < 2) return candidates[0]?.address;

  const header = new Uint8Array(12);
  header[0] = FAMILY_NUMBERS[family];
  let best: { index: number; metric: number } | undefined;
  for (const { body } of socket.dump(Get.ROUTES, header)) {
    const [, prefixLength, , , table, , , type] = body;
    if (prefixLength !== 0 || table !== MAIN_TABLE || type !== UNICAST_ROUTE) continue;
    const attrs = attributes(body, 12);
    const [index, metric] = [RouteAttr.INTERFACE, RouteAttr.METRIC]
      .map((attr) => attrs[attr] ? hostUint32(attrs[attr]) : 0);
    if (!best || metric < best.metric) best = { index, metric };
  }
  return (candidates.find(({ index }) => index === best?.index) ?? candidates[0]).address;
}
