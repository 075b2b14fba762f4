/** Whether the node forwards packets, for `doctor`, the host monitor and `explain --connect`. */
import type { Family } from "../../rules/model/mod.ts";
import { FORWARDING } from "../linux/net/forwarding.ts";
import { interfaceSysctl, type KernelFiles, sysctlPath } from "../linux/sysctl.ts";
import { type Finding, isError } from "../log/finding.ts";
import type { ClusterFacts } from "../setup/cluster_facts.ts";
import { inspectForwarding } from "../setup/forwarding.ts";
import { forwardedFamilies, hasPodRange, type HostFacts } from "../setup/host_facts.ts";
import { checkBridgeNetfilter } from "../setup/modules.ts";
import { checkEntrances } from "./entrances.ts";

/** Checks the forwarding sysctls and bridge filtering. */
export function checkForwarding(host: HostFacts, facts: ClusterFacts): Finding[] {
  return [
    ...inspectForwarding(host),
    ...checkUndeclaredIpv6(host, facts),
    ...checkBridgeNetfilter(host),
    ...checkEntrances(host, facts),
  ];
}

/**
 * Returns only the certain problems, and only in the families that this node must forward. A host
 * that is every Service's only endpoint forwards nothing, so it has none.
 */
export function forwardingProblems(host: HostFacts, facts: ClusterFacts): Finding[] {
  const families = forwardedFamilies(host, facts);
  if (!families.length) return [];
  return checkForwarding({ ...host, families }, facts).filter(isError);
}

/**
 * Names the sysctls that stop packets from being forwarded when they arrive on `links`. An
 * interface's own setting can differ from the host-wide one, in either direction.
 */
export function sysctlsThatStopForwarding(
  files: KernelFiles,
  family: Family,
  links: readonly string[],
): string[] {
  const hostWide = isOff(files, FORWARDING[family]) ? [FORWARDING[family]] : [];
  if (family === "ip6") {
    const isForced = (link: string): boolean =>
      files.readNumber(sysctlPath(interfaceSysctl("ipv6", link, "force_forwarding"))) === 1;
    return links.every(isForced) ? [] : hostWide;
  }
  const off = links.map((link) => interfaceSysctl("ipv4", link, "forwarding"))
    .filter((name) => isOff(files, name));
  return off.length && hostWide.length ? hostWide : off;
}

/** `setup` turns IPv6 forwarding on only if clusterCIDR has an IPv6 range. */
function checkUndeclaredIpv6(host: HostFacts, facts: ClusterFacts): Finding[] {
  const isUndeclared = forwardedFamilies(host, facts).includes("ip6") &&
    !hasPodRange(host.settings, "ip6");
  if (!isUndeclared || !isOff(host.files, FORWARDING.ip6)) return [];
  return [{
    check: "forwarding",
    status: "error",
    message: `${FORWARDING.ip6} is 0, so IPv6 packets of pods and of other hosts are not ` +
      "forwarded to Services",
    fix: "Put the endpoints' IPv6 range in clusterCIDR, and run `edgeproxy setup`",
    families: ["ip6"],
  }];
}

function isOff(files: KernelFiles, sysctl: string): boolean {
  return files.readNumber(sysctlPath(sysctl)) === 0;
}
