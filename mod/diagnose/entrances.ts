/** Checks the interfaces on which outside clients arrive. */
import { cidrContains, distinct, familyOf, subnetsOf } from "../../rules/model/mod.ts";
import { readHost } from "../linux/net/host_addresses.ts";
import { hostRoutes } from "../linux/net/routes.ts";
import { interfaceSysctl, IPV4_FORWARDING, sysctlPath } from "../linux/sysctl.ts";
import type { Finding } from "../log/finding.ts";
import type { ClusterFacts } from "../setup/cluster_facts.ts";
import type { HostFacts } from "../setup/host_facts.ts";
import { checkBridgedUplink } from "./bridged_uplink.ts";

export function checkEntrances(host: HostFacts, { outsidePaths = [] }: ClusterFacts): Finding[] {
  if (!outsidePaths.length) return [];
  const routeTo = hostRoutes();
  const addressing = readHost();
  const subnets = subnetsOf(addressing);
  // The route to one of the host's own addresses is by loopback, so routes are the last resort.
  const arrivalAt = (address: string): string | undefined =>
    (subnets.find(({ cidr }) => cidrContains(cidr, address)) ??
      addressing.placements?.find((each) => each.address === address) ?? routeTo(address))
      ?.interface;

  return host.families.flatMap((family) => {
    const paths = outsidePaths.filter(({ address }) => familyOf(address) === family)
      .map((path) => ({
        ...path,
        link: host.links.find(({ name }) => name === arrivalAt(path.address)),
      }));
    const entrances = paths.flatMap(({ link }) => link && !link.loopback ? [link.name] : []);
    const bothWays = paths.flatMap(({ link, endpoint, isLocal }) =>
      link && !isLocal && routeTo(endpoint)?.interface === link.name ? [link] : []
    );
    return [
      ...family === "ip" ? distinct(entrances).flatMap((name) => checkForwards(host, name)) : [],
      ...distinct(bothWays).flatMap((link) => checkBridgedUplink(host, link, family) ?? []),
    ];
  });
}

/** IPv4 goes by the setting of the interface that a packet arrives on. IPv6 has no such setting. */
function checkForwards({ files }: HostFacts, link: string): Finding[] {
  const name = interfaceSysctl("ipv4", link, "forwarding");
  const valueOf = (sysctl: string): number | undefined => files.readNumber(sysctlPath(sysctl));
  // If the host-wide setting is off, that is reported instead.
  if (!valueOf(IPV4_FORWARDING) || valueOf(name) !== 0) return [];
  return [{
    check: "forwarding",
    status: "error",
    message: `${name} is 0, so IPv4 packets of clients on ${link} are not forwarded to Services`,
    fix: "Switch it on, and find what switched it off",
    commands: [`sysctl -w ${name}=1`],
    families: ["ip"],
  }];
}
