import { type Family, inFamily } from "../../rules/model/mod.ts";
import type { Settings } from "../config/settings.ts";
import { interfaceSysctl, type KernelFiles, sysctlPath } from "../kernel/sysctl.ts";
import type { ClusterFacts } from "./facts.ts";

/**
 * Addresses are no guide, since the agent may start before the network does. Linux cannot be
 * without IPv4, and IPv4 rules are harmless on a host that has no such address.
 */
export function hostFamilies(files: KernelFiles): Family[] {
  return lacksIpv6(files) ? ["ip"] : ["ip", "ip6"];
}

export function hasPodRange(settings: Settings, family: Family): boolean {
  return inFamily(family, settings.clusterCidrs).length > 0;
}

function lacksIpv6(files: KernelFiles): boolean {
  if (!files.exists("/proc/sys/net/ipv6")) return files.exists("/proc/sys/net/ipv4");
  const disabled = (link: string): boolean =>
    files.readNumber(sysctlPath(interfaceSysctl("ipv6", link, "disable_ipv6"))) === 1;
  return disabled("all") && files.list("/proc/sys/net/ipv6/conf").every(disabled);
}

/** Those in which this node must forward, as far as anything shows. */
export function forwardedFamilies(
  { settings, families }: { readonly settings: Settings; readonly families: readonly Family[] },
  { podCidrs, endpoints }: ClusterFacts,
): Family[] {
  const signs = [...settings.clusterCidrs, ...podCidrs, ...endpoints.map(({ address }) => address)];
  return families.filter((family) => inFamily(family, signs).length);
}
