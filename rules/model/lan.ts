/** The subnets on which this node can announce VIPs, and which addresses count as VIPs. */
import { cidrContains, edgesOf, familyOf, parseCidr, splitCidr } from "./address.ts";
import { isOurBalancer } from "./balancer.ts";
import type { AnnounceSettings, Service } from "./objects.ts";
import type { Host } from "./primary_address.ts";
import { distinct } from "./values.ts";

export interface Subnet {
  readonly cidr: string;
  readonly interface: string;
}

export interface Lan {
  readonly takesClassless: boolean;
  /** The subnets, with the longest prefix first. */
  readonly subnets: readonly Subnet[];
  /** The host's own addresses in those subnets. */
  readonly own: readonly string[];
}

/** Returns the host's Ethernet subnets that have space for a VIP, with the longest prefix first. */
export function subnetsOf({ placements = [], families }: Host): Subnet[] {
  const all = placements.flatMap(
    ({ address, ethernetPrefix: length, interface: name }): Subnet[] => {
      const family = familyOf(address);
      const isShared = length !== undefined && length < (family === "ip" ? 31 : 127);
      if (!isShared || !families.includes(family)) return [];
      return [{ cidr: parseCidr(`${address}/${length}`)!, interface: name }];
    },
  );
  return [...new Map(all.map((each) => [`${each.cidr} ${each.interface}`, each])).values()]
    .sort((a, b) => splitCidr(b.cidr).length - splitCidr(a.cidr).length);
}

export function lanOf({ takesClassless, interfaces }: AnnounceSettings, host: Host): Lan {
  const subnets = subnetsOf(host).filter(({ interface: name }) =>
    !interfaces.length || interfaces.some((pattern) => matchesName(pattern, name))
  );
  const own = host.addresses.filter((each) => subnets.some(({ cidr }) => cidrContains(cidr, each)));
  return { takesClassless, subnets, own: distinct(own).sort() };
}

/** A trailing `*` matches any suffix. */
function matchesName(pattern: string, name: string): boolean {
  return pattern.endsWith("*") ? name.startsWith(pattern.slice(0, -1)) : name === pattern;
}

export function subnetsWith(address: string, lan: Lan): Subnet[] {
  return lan.subnets.filter(({ cidr }) => cidrContains(cidr, address));
}

/** Returns the Service's VIPs in this LAN's subnets, including any that `reservationOf` forbids. */
export function vipsOf(service: Service, lan: Lan | undefined): string[] {
  if (!lan || !isOurBalancer(service.balancer, lan.takesClassless)) return [];
  return service.loadBalancerIPs?.filter((each) => subnetsWith(each, lan).length) ?? [];
}

/** Returns the reason why an address cannot be a VIP on this node, if there is one. */
export function reservationOf(address: string, lan: Lan): string | undefined {
  if (lan.own.includes(address)) return "this node's own address";
  for (const { cidr } of subnetsWith(address, lan)) {
    const [first, last] = edgesOf(cidr);
    if (address === first) return `the address of the subnet ${cidr} itself`;
    if (address === last && familyOf(cidr) === "ip") return `the broadcast address of ${cidr}`;
  }
}

/** Whether this node takes part in the election for one of a Service's load balancer IPs. */
export function isAnnounced(service: Service, address: string, lan: Lan | undefined): boolean {
  return lan !== undefined && isOurBalancer(service.balancer, lan.takesClassless) &&
    subnetsWith(address, lan).length > 0 && !reservationOf(address, lan);
}
