/** Turns on the sysctls that let pods' packets through the node. The agent never writes them. */
import { type Family, FAMILY_NAMES } from "../../rules/model/mod.ts";
import { buildChain, FORWARD_FILTER, sameRules } from "../../rules/nft/mod.ts";
import { forwardFilter, forwardFilterCommands } from "../../rules/nft/render/forward_filter.ts";
import { absentModules } from "../linux/modules.ts";
import {
  anyInterfaceForwards,
  FOR_SERVICES,
  FORWARDING,
  forwardingOf,
} from "../linux/net/forwarding.ts";
import { bridgeNames } from "../linux/net/links.ts";
import { readTable } from "../linux/nftables/dump.ts";
import { nftables } from "../linux/nftables/writer.ts";
import { bridgeFiltering, interfaceSysctl, sysctlPath } from "../linux/sysctl.ts";
import { type Finding, needsAttention, reasonOf } from "../log/finding.ts";
import { isFiltered } from "./bridge_filtering.ts";
import { hasPodRange, type HostFacts, podBridges } from "./host_facts.ts";
import { type Mode, type Tunable, tune } from "./tunables.ts";

/** From linux/ipv6_route.h: the route was learnt from a router advertisement. */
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
  // An IPv6-only cluster does not need IPv4 forwarding.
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
  return {
    check: "forwarding",
    name: FORWARDING[family],
    value: 1,
    orMore: true,
    harm,
    families: [family],
  };
}

async function turnOn(
  host: HostFacts,
  family: Family,
  mode: Exclude<Mode, "inspect">,
): Promise<Finding[]> {
  const { settings, files } = host;
  const current = forwardingOf(files, family);
  if (current === "all") return [tune(files, forwarding(family), mode)];

  const isForServices = Boolean(settings.manifests) &&
    (current === "services" || !anyInterfaceForwards(files, family));
  const filter = isForServices ? [await prepareForwardFilter(host, family, mode)] : [];
  if (filter.some(needsAttention)) return filter;
  const tunable = { ...forwarding(family), value: isForServices ? FOR_SERVICES : 1, orMore: false };
  const mayLoseRoutes = family === "ip6" && current === "off";
  return [
    ...filter,
    ...mayLoseRoutes ? turnOnIpv6(host, tunable, mode) : [tune(files, tunable, mode)],
  ];
}

/** Sets accept_ra to 2 first, or the kernel would drop the routes that it learnt from routers. */
function turnOnIpv6(host: HostFacts, tunable: Tunable, mode: Mode): Finding[] {
  const kept = uplinksAcceptingRa(host).map((link) => {
    const name = interfaceSysctl("ipv6", link, "accept_ra");
    return tune(host.files, { check: "forwarding", name, value: 2 }, mode);
  });
  const failed = kept.find(({ status }) => status === "warning");
  if (!failed) return [...kept, tune(host.files, tunable, mode)];
  const message = "Left IPv6 forwarding off, since the host could lose its default route";
  return [...kept, { ...failed, message }];
}

/**
 * Lists the uplinks that would stop accepting router advertisements. At boot no route has been
 * learnt yet, so anything that could be an uplink counts. Pods' interfaces do not, since a pod must
 * not become the node's router.
 */
function uplinksAcceptingRa({ settings, files, links }: HostFacts): string[] {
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
  { settings, families, bridgedBy, files, links }: HostFacts,
  mode: Mode,
): Tunable[] {
  // A missing br_netfilter is reported separately. A dry run assumes that it would be loaded.
  if (!bridgedBy || (mode !== "plan" && absentModules(files, ["br_netfilter"]).length)) return [];
  const harm = `pods on one bridge cannot reach each other through a Service (${bridgedBy})`;
  const bridges = podBridges(settings, links);
  // An operator turns the sysctl off, and filters the pods' bridges alone, to spare a bridged uplink.
  const isPerBridge = (family: Family): boolean =>
    files.readNumber(sysctlPath(bridgeFiltering(family))) === 0 && bridges.length > 0 &&
    bridges.every((bridge) => isFiltered(files, bridge, family));
  // Without a configured range, pods may be of either family.
  return families
    .filter((family) => !settings.clusterCidrs.length || hasPodRange(settings, family))
    .filter((family) => !isPerBridge(family))
    .map((family) => ({
      check: "bridge-netfilter",
      name: bridgeFiltering(family),
      value: 1,
      harm,
      families: [family],
    }));
}

/** Adds the chain that limits forwarding to Service traffic, on a host with no cluster. */
async function prepareForwardFilter(
  { links }: HostFacts,
  family: Family,
  mode: Exclude<Mode, "inspect">,
): Promise<Finding> {
  const check = "forwarding";
  const bridges = bridgeNames(links);
  const what = `${FAMILY_NAMES[family]} forwarding to Service traffic`;
  try {
    const table = readTable(family, false);
    const rules = table?.chains.get(FORWARD_FILTER)?.fingerprints ?? [];
    if (!table?.dormant && sameRules(buildChain(forwardFilter(bridges)), rules)) {
      return { check, status: "ok", message: `The chain ${FORWARD_FILTER} limits ${what}` };
    }
    if (mode === "plan") return { check, status: "planned", message: `Limit ${what}` };
    await nftables.apply(forwardFilterCommands(family, bridges));
    return { check, status: "changed", message: `Limited ${what}` };
  } catch (error) {
    return {
      check,
      status: "warning",
      message: `Cannot limit ${what}, so it is not turned on (${reasonOf(error)})`,
      fix: "See what `edgeproxy doctor` says about nftables, and run `edgeproxy setup` again",
    };
  }
}
