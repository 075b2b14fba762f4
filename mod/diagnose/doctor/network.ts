/**
 * The checks that only `doctor` makes of the node's network: rp_filter, hairpin mode, the conntrack
 * table, and routes to or into the Service range.
 */
import { listed } from "../../../rules/diagnose/mod.ts";
import { cidrContains, distinct, familyOf, splitCidr } from "../../../rules/model/mod.ts";
import { IPVS_INTERFACE } from "../../linux/net/links.ts";
import { hostRoutes, listRoutes, type Route } from "../../linux/net/routes.ts";
import { interfaceSysctl, sysctlPath } from "../../linux/sysctl.ts";
import type { Finding } from "../../log/finding.ts";
import { mayRouteBack } from "../../setup/bridge_filtering.ts";
import type { ClusterFacts } from "../../setup/cluster_facts.ts";
import { type HostFacts, podBridges } from "../../setup/host_facts.ts";

const STRICT = 1;
const NEARLY_FULL = 0.8;
const MOST_NAMED = 5;
/** A route this wide counts as a default route, since VPNs split that into such parts. */
const DEFAULT_LENGTH = { ip: 2, ip6: 7 };

export function checkReversePath({ files, links }: HostFacts): Finding {
  const check = "rp-filter";
  const nameOf = (link: string): string => interfaceSysctl("ipv4", link, "rp_filter");
  const valueOf = (link: string): number => files.readNumber(sysctlPath(nameOf(link))) ?? 0;
  const strict = links
    // Calico relies on strict filtering on its pods' interfaces to stop spoofing, so they are
    // skipped.
    .filter(({ name, up, loopback, master }) => up && !loopback && !master && !/^cali/.test(name))
    .map(({ name }) => name)
    // The kernel uses the higher of the two values, so loose (2) overrides strict (1).
    .filter((name) => Math.max(valueOf("all"), valueOf(name)) === STRICT);
  if (!strict.length) return { check, status: "ok", message: "rp_filter is loose or off" };
  return {
    check,
    status: "warning",
    message: `rp_filter is strict on ${listed(strict, MOST_NAMED)}: a packet is dropped if its ` +
      "reply would leave by another interface, as happens with tunnels and second uplinks",
    fix: "Make it loose, and keep that in /etc/sysctl.d",
    commands: [`sysctl -w ${nameOf("all")}=2`],
  };
}

export function checkHairpin({ settings, files, links }: HostFacts): Finding[] {
  const check = "hairpin";
  return podBridges(settings, links).map((bridge): Finding => {
    const closed = mayRouteBack(files, bridge) ? [] : links
      .filter(({ master, kind, hairpin }) => master === bridge.index && kind === "veth" && !hairpin)
      .map(({ name }) => name);
    if (!closed.length) {
      return { check, status: "ok", message: `Pods on ${bridge.name} can reach themselves` };
    }
    return {
      check,
      status: "warning",
      message:
        `Hairpin mode is off on ${listed(closed, MOST_NAMED)} of ${bridge.name}, so a pod there ` +
        "cannot reach itself through a Service",
      fix: 'Set "hairpinMode": true in the CNI configuration. For the pods that already run',
      commands: closed.map((name) => `ip link set ${name} type bridge_slave hairpin on`),
    };
  });
}

export function checkConntrackUsage({ files }: HostFacts): Finding[] {
  const check = "conntrack-table";
  const [count, limit] = ["count", "max"]
    .map((name) => files.readNumber(sysctlPath(`net.netfilter.nf_conntrack_${name}`)));
  if (count === undefined || !limit) return [];
  const message = `The conntrack table has ${count} of ${limit} entries`;
  if (count < limit * NEARLY_FULL) return [{ check, status: "ok", message }];
  return [{
    check,
    status: count < limit ? "warning" : "error",
    message: `${message}; when it is full, new connections are dropped`,
    fix: `Set conntrack.min to ${limit * 2}, with conntrack.maxPerCore above 0, and run ` +
      "`edgeproxy setup`",
  }];
}

/**
 * The kernel routes a local program's packet before any rule can translate it, so the Service range
 * needs a route.
 */
export function checkServiceRoutes(
  { families }: HostFacts,
  clusterIps: readonly string[],
): Finding[] {
  const check = "service-route";
  const routeTo = hostRoutes();
  return [...Map.groupBy(clusterIps, familyOf)]
    .filter(([family]) => families.includes(family))
    .map(([family, addresses]): Finding => {
      const lost = addresses.find((address) => !routeTo(address));
      if (!lost) return { check, status: "ok", message: `There is a route to ${addresses[0]}` };
      return {
        check,
        status: "error",
        message: `There is no route to the Service address ${lost}, so programs on this host ` +
          'get "Network is unreachable" before any rule sees their packets',
        fix: "Add a default route, or one for the Service range through any interface that " +
          `has an address: \`ip${family === "ip6" ? " -6" : ""} route add RANGE dev INTERFACE\``,
      };
    });
}

/**
 * edgeproxy drops packets to any unallocated address of a ServiceCIDR, so a pod range or another
 * network that overlaps one becomes unreachable.
 */
export function checkServiceRanges(
  { settings, families, links }: HostFacts,
  { serviceCidrs, podCidrs }: ClusterFacts,
  clusterIps: readonly string[],
): Finding[] {
  const check = "service-range";
  const linkOf = (route: Route): HostFacts["links"][number] | undefined =>
    links.find(({ index }) => index === route.index);
  const leadsToServices = (route: Route): boolean => {
    const { address, length } = splitCidr(route.cidr);
    const link = linkOf(route);
    // No host is behind these interfaces, so the route can only exist to let packets reach the
    // rules.
    if (link?.loopback || link?.kind === "dummy" || link?.name === IPVS_INTERFACE) return true;
    if (route.isConnected) return false;
    const isSingle = length === (familyOf(address) === "ip" ? 32 : 128);
    return serviceCidrs.includes(route.cidr) || isSingle && clusterIps.includes(address);
  };

  return serviceCidrs.filter((range) => families.includes(familyOf(range))).map(
    (range): Finding => {
      const family = familyOf(range);
      const pods = [...settings.clusterCidrs, ...podCidrs].find((each) => overlap(each, range));
      if (pods) {
        return {
          check,
          status: "warning",
          message: `The Service range ${range} overlaps the pod range ${pods}, so connections to ` +
            "a pod that has an address in both are dropped, or go to a Service",
          fix: "Correct clusterCIDR if it is wrong, or move the ServiceCIDR or the pod network",
        };
      }
      const routes = distinct(
        listRoutes(family).filter((route) =>
          route.type === "unicast" && splitCidr(route.cidr).length > DEFAULT_LENGTH[family] &&
          overlap(route.cidr, range) && !leadsToServices(route)
        ).map((route) => [route.cidr, linkOf(route)?.name].filter(Boolean).join(" on ")),
      );
      if (!routes.length) {
        return {
          check,
          status: "ok",
          message: `No other network overlaps the Service range ${range}`,
        };
      }
      return {
        check,
        status: "warning",
        message: `The Service range ${range} overlaps the route to ` +
          `${listed(routes, MOST_NAMED)}, so this node and its pods cannot ` +
          "reach a host that has an address in both",
        fix:
          "Move that network or the ServiceCIDR. If no host has such an address, narrow the route",
      };
    },
  );
}

function overlap(a: string, b: string): boolean {
  return cidrContains(a, splitCidr(b).address) || cidrContains(b, splitCidr(a).address);
}
