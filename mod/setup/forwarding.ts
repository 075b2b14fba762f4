/** The settings that let pods' packets through the node. The agent never writes them. */
import { type Family, FAMILY_NAMES } from "../../rules/model/mod.ts";
import { absentModules } from "../linux/modules.ts";
import {
  anyInterfaceForwards,
  FOR_SERVICES,
  FORWARDING,
  forwardingOf,
} from "../linux/net/forwarding.ts";
import { bridgeFiltering, interfaceSysctl, sysctlPath } from "../linux/sysctl.ts";
import { type Finding, needsAttention } from "../log/finding.ts";
import { prepareForwardFilter } from "./forward_filter.ts";
import { hasPodRange, type HostFacts, podBridges } from "./host_facts.ts";
import { type Mode, type Tunable, tune } from "./tunables.ts";

const RTF_ADDRCONF = 0x40000;

export async function prepareForwarding(
  host: HostFacts,
  mode: Exclude<Mode, "inspect">,
): Promise<Finding[]> {
  return [
    ...await turnOn(host, "ip", mode),
    ...needsIpv6(host) ? await turnOn(host, "ip6", mode) : [],
    ...bridgeTunables(host, mode).map((tunable) => tune(host.files, tunable, mode)),
  ];
}

export function inspectForwarding(host: HostFacts): Finding[] {
  const { settings, families, files } = host;
  const ipv6 = needsIpv6(host);
  // An IPv6-only cluster does without, so there its lack is no fault.
  const ipv4 = families.includes("ip") && (!ipv6 || hasPodRange(settings, "ip"));
  return [
    ...ipv4 ? [forwarding("ip")] : [],
    ...ipv6 ? [forwarding("ip6")] : [],
    ...bridgeTunables(host, "inspect"),
  ].map((tunable) => tune(files, tunable, "inspect"));
}

function needsIpv6({ settings, families }: HostFacts): boolean {
  return families.includes("ip6") && hasPodRange(settings, "ip6");
}

function forwarding(family: Family): Tunable {
  const harm = `${FAMILY_NAMES[family]} packets of pods and of other hosts are not forwarded ` +
    "to Services";
  return { check: "forwarding", name: FORWARDING[family], value: 1, orMore: true, harm };
}

async function turnOn(
  host: HostFacts,
  family: Family,
  mode: Exclude<Mode, "inspect">,
): Promise<Finding[]> {
  const { settings, files } = host;
  const now = forwardingOf(files, family);
  if (now === "all") return [tune(files, forwarding(family), mode)];

  const isForServices = Boolean(settings.manifests) &&
    (now === "services" || !anyInterfaceForwards(files, family));
  const filter = isForServices ? [await prepareForwardFilter(host, family, mode)] : [];
  if (filter.some(needsAttention)) return filter;
  const tunable = { ...forwarding(family), value: isForServices ? FOR_SERVICES : 1, orMore: false };
  const mayLoseRoutes = family === "ip6" && now === "off";
  return [
    ...filter,
    ...mayLoseRoutes ? turnOnIpv6(host, tunable, mode) : [tune(files, tunable, mode)],
  ];
}

/** Turning forwarding on drops the routes that routers advertised, unless accept_ra is 2 first. */
function turnOnIpv6(host: HostFacts, tunable: Tunable, mode: Mode): Finding[] {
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
function uplinksThatHeedRouters({ settings, files, links }: HostFacts): string[] {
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

function bridgeTunables(
  { settings, families, bridgedBy, files }: HostFacts,
  mode: Mode,
): Tunable[] {
  // A missing br_netfilter is a finding of its own, though in a dry run it is yet to be loaded.
  if (!bridgedBy || (mode !== "plan" && absentModules(files, ["br_netfilter"]).length)) return [];
  const harm = `pods on one bridge cannot reach each other through a Service (${bridgedBy})`;
  // Without a configured range, pods may be of either family.
  return families
    .filter((family) => !settings.clusterCidrs.length || hasPodRange(settings, family))
    .map(bridgeFiltering)
    .map((name) => ({ check: "bridge-netfilter", name, value: 1, harm }));
}
