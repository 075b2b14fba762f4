/** The settings that let pods' packets through the node. Only `setup` ever writes them. */
import { absentModules } from "../../kernel/modules.ts";
import {
  bridgeFiltering,
  interfaceSysctl,
  IPV4_FORWARDING,
  IPV6_FORWARDING,
  sysctlPath,
} from "../../kernel/sysctl.ts";
import { hasPodRange } from "../families.ts";
import type { Finding } from "../finding.ts";
import type { Survey } from "../survey.ts";
import { podBridges } from "../pod_bridges.ts";
import { type Mode, type Tunable, tune } from "./tunables.ts";

const RTF_ADDRCONF = 0x40000;

export function prepareForwarding(host: Survey, mode: Mode): Finding[] {
  const { settings, families, files } = host;
  const ipv6 = families.includes("ip6") && hasPodRange(settings, "ip6");
  const ipv4 = forwarding(IPV4_FORWARDING, "IPv4");
  // An IPv6-only cluster does without, so there its lack is no fault.
  const needsIpv4 = mode !== "inspect" ||
    families.includes("ip") && (!ipv6 || hasPodRange(settings, "ip"));
  return [
    ...needsIpv4 ? [tune(files, ipv4, mode)] : [],
    ...ipv6 ? prepareIpv6(host, mode) : [],
    ...bridgeTunables(host, mode).map((tunable) => tune(files, tunable, mode)),
  ];
}

function forwarding(name: string, family: string): Tunable {
  const harm = `${family} packets of pods and of other hosts are not forwarded to Services`;
  return { check: "forwarding", name, value: 1, orMore: true, harm };
}

/** Turning forwarding on drops the routes that routers advertised, unless accept_ra is 2 first. */
function prepareIpv6(host: Survey, mode: Mode): Finding[] {
  const tunable = forwarding(IPV6_FORWARDING, "IPv6");
  if (mode === "inspect" || host.files.readNumber(sysctlPath(tunable.name))) {
    return [tune(host.files, tunable, mode)];
  }
  const kept = uplinksThatHeedRouters(host).map((link) => {
    const name = interfaceSysctl("ipv6", link, "accept_ra");
    return tune(host.files, { check: "forwarding", name, value: 2 }, mode);
  });
  const failed = kept.find(({ status }) => status === "warning");
  if (!failed) return [...kept, tune(host.files, tunable, mode)];
  const message = "Left IPv6 forwarding off, since the host could lose its default route";
  return [...kept, { ...failed, message }];
}

/**
 * At boot no route has been learnt yet, so whatever could be an uplink counts. Pods' interfaces do
 * not: a pod must not become the node's router.
 */
function uplinksThatHeedRouters({ settings, files, links }: Survey): string[] {
  const learnt = (files.read("/proc/net/ipv6_route") ?? "").split("\n")
    .map((line) => line.split(/\s+/))
    .filter((fields) => fields[1] === "00" && Number.parseInt(fields[8], 16) & RTF_ADDRCONF)
    .map((fields) => fields[9]);
  const bridges = podBridges(settings, links);
  const setting = (link: string, name: string): number | undefined =>
    files.readNumber(sysctlPath(interfaceSysctl("ipv6", link, name)));
  const isBridgeOfContainers = (index: number): boolean =>
    links.every(({ master, kind }) => master !== index || kind === "veth");
  return links
    .filter((link) => {
      if (learnt.includes(link.name)) return true;
      if (link.kind === "bridge") {
        return !bridges.includes(link) && !isBridgeOfContainers(link.index);
      }
      // A node that is itself a container has a veth as its uplink.
      return link.kind === "veth" ? /^(?:eth|host)\d+$/.test(link.name) : !link.loopback;
    })
    .map(({ name }) => name)
    .filter((name) => setting(name, "accept_ra") === 1 && setting(name, "forwarding") === 0);
}

function bridgeTunables({ settings, families, bridgedBy, files }: Survey, mode: Mode): Tunable[] {
  // A missing br_netfilter is a finding of its own, though in a dry run it is yet to be loaded.
  if (!bridgedBy || (mode !== "plan" && absentModules(files, ["br_netfilter"]).length)) return [];
  const harm = `pods on one bridge cannot reach each other through a Service (${bridgedBy})`;
  // Without a configured range, pods may be of either family.
  return families
    .filter((family) => !settings.clusterCidrs.length || hasPodRange(settings, family))
    .map(bridgeFiltering)
    .map((name) => ({ check: "bridge-netfilter", name, value: 1, harm }));
}
