/** Reads and watches the host's own addresses and forwarding settings. It needs no capability. */
import { FAMILIES, type Family, familyOf, type Host, isUnicast } from "../../../rules/model/mod.ts";
import { sleep } from "../../async/mod.ts";
import { NetlinkSocket } from "../netlink/socket.ts";
import { KernelFiles } from "../sysctl.ts";
import { ADDRESS_GROUPS, type InterfaceAddress, isLinkLocal, listAddresses } from "./addresses.ts";
import { forwardingOf } from "./forwarding.ts";
import { bridgeNames, IPVS_INTERFACE, listLinks } from "./links.ts";
import { defaultRoute } from "./routes.ts";

const TCP_BE_LIBERAL = "/proc/sys/net/netfilter/nf_conntrack_tcp_be_liberal";
/** The mask for RTNLGRP_IPV4_NETCONF (24) and RTNLGRP_IPV6_NETCONF (25). */
const NETCONF_GROUPS = 1 << 23 | 1 << 24;
/** A change is reported after this delay, since a new address's routes usually follow it. */
const SETTLE_MS = 100;

export function readHost(families: readonly Family[] = FAMILIES): Host {
  const all = listAddresses()
    .filter(({ address, isVip }) => isUnicast(address) && !isLinkLocal(address) && !isVip);
  const ipvs = all.find(({ label }) => label === IPVS_INTERFACE)?.index;
  const own = all.filter(({ index }) => index !== ipvs);
  const links = new Map(listLinks().map((link) => [link.index, link]));
  // List each address once. Some network plugins put the same one on every pod's interface.
  const placements = [...Map.groupBy(own, ({ address }) => address).values()]
    .map(([{ address, index, lasting, prefixLength }]) => ({
      address,
      interface: links.get(index)?.name ?? "",
      lasting,
      ethernetPrefix: links.get(index)?.mac ? prefixLength : undefined,
    }));
  const files = new KernelFiles();
  const forwarding = { ip: forwardingOf(files, "ip"), ip6: forwardingOf(files, "ip6") };
  const isFiltered = Object.values(forwarding).includes("services");
  return {
    families,
    addresses: placements.map(({ address }) => address),
    placements,
    tcpIsLiberal: Boolean(files.readNumber(TCP_BE_LIBERAL)),
    forwarding,
    bridges: isFiltered ? bridgeNames([...links.values()]) : undefined,
    defaultAddresses: families.flatMap((family) => defaultAddress(family, own) ?? []),
  };
}

/**
 * Calls `changed` when an address or a forwarding setting changes. It subscribes before it first
 * yields, so no change after the call is missed.
 */
export async function watchAddresses(changed: () => void, signal: AbortSignal): Promise<void> {
  using socket = new NetlinkSocket("route", ADDRESS_GROUPS | NETCONF_GROUPS);
  for await (const _ of socket.wakeUps(signal)) {
    await sleep(SETTLE_MS);
    if (socket.hasNotification()) changed();
  }
}

/**
 * Picks an address on the interface of the best default route. On a host with no default route,
 * such as an air-gapped one, it picks the first address.
 */
function defaultAddress(
  family: Family,
  addresses: readonly InterfaceAddress[],
): string | undefined {
  const candidates = addresses.filter((each) => each.lasting && familyOf(each.address) === family);
  if (new Set(candidates.map(({ index }) => index)).size < 2) return candidates[0]?.address;
  const best = defaultRoute(family);
  return (candidates.find(({ index }) => index === best?.index) ?? candidates[0]).address;
}
