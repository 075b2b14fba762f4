/** edgeproxy drops what is sent to an unallocated address of a ServiceCIDR, whoever else has it. */
import { cidrContains, distinct, familyOf, splitCidr } from "../../../rules/model/mod.ts";
import { IPVS_INTERFACE } from "../../linux/net/links.ts";
import { listRoutes, type Route } from "../../linux/net/routes.ts";
import type { Finding } from "../../log/finding.ts";
import type { ClusterFacts } from "../../setup/cluster_facts.ts";
import type { HostFacts } from "../../setup/host_facts.ts";

const check = "service-range";
const MOST_NAMED = 3;
/** VPNs split the default route into parts as wide as these, so that theirs win. */
const DEFAULT_LENGTH = { ip: 2, ip6: 7 };

export function checkServiceRanges(
  { settings, families, links }: HostFacts,
  { serviceCidrs, podCidrs }: ClusterFacts,
  clusterIps: readonly string[],
): Finding[] {
  const linkOf = (route: Route): HostFacts["links"][number] | undefined =>
    links.find(({ index }) => index === route.index);
  const leadsToServices = (route: Route): boolean => {
    const { address, length } = splitCidr(route.cidr);
    const link = linkOf(route);
    // Nothing lives behind these, so such a route can only be there for the rules' sake.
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
          fix: "Correct clusterCIDR if it is wrong. Else move the ServiceCIDR or the pod network",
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
      const more = routes.length > MOST_NAMED ? ` and ${routes.length - MOST_NAMED} more` : "";
      return {
        check,
        status: "warning",
        message: `The Service range ${range} overlaps the route to ` +
          `${routes.slice(0, MOST_NAMED).join(", ")}${more}, so this node and its pods cannot ` +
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
