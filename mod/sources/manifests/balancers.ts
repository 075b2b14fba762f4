/** Without a cluster there is no controller, so a LoadBalancer has the addresses that it asks for. */
import type { V1Service } from "@kubernetes/client-node";
import {
  addressRequestOf,
  balancerOf,
  FAMILY_NAMES,
  familyOf,
  inFamily,
  LAN_CLASS,
  parseAddress,
  type Service,
} from "../../../rules/model/mod.ts";

export function withRequestedIngress(api: V1Service): V1Service {
  const request = balancerOf(api.spec) && addressRequestOf(api);
  if (!request) return api;
  const given = api.status?.loadBalancer?.ingress ?? [];
  // What the status lists keeps its ipMode.
  const listed = new Set(given.map(({ ip }) => ip && parseAddress(ip)));
  const asked = request.items.filter((ip) => !listed.has(parseAddress(ip) ?? ip));
  return {
    ...api,
    status: { loadBalancer: { ingress: [...given, ...asked.map((ip) => ({ ip }))] } },
  };
}

/** What an API server or a controller would have said. */
export function balancerFlaws({ spec }: V1Service, service: Service): string[] {
  const { type, loadBalancerClass, loadBalancerIP } = spec!;
  if (type !== "LoadBalancer" && (loadBalancerClass === LAN_CLASS || !type && loadBalancerIP)) {
    return ["It has no load balancer IP: set spec.type to LoadBalancer"];
  }
  if (service.balancer !== "lan") return [];
  if (!service.loadBalancerIPs) {
    return [
      "It has no address: set spec.loadBalancerIP, since without a cluster nothing assigns it",
    ];
  }
  const stray = service.loadBalancerIPs
    .find((each) => !inFamily(familyOf(each), service.clusterIPs).length);
  const version = stray && FAMILY_NAMES[familyOf(stray)];
  return stray ? [`${stray} is not served: add an ${version} address to spec.clusterIPs`] : [];
}
