/**
 * What the checks of a node need to know about its cluster. The agent sends this to `doctor`, so it
 * is small and is plain JSON.
 */
import { type ClusterState, distinct, type Family, type Protocol } from "../../rules/model/mod.ts";

/** The agent collects these facts often, so the search must not grow with the cluster. */
const MAX_SEARCHED = 5000;

interface SampleEndpoint {
  readonly family: Family;
  readonly address: string;
  readonly protocol: Protocol;
  readonly port: number;
  readonly isLocal: boolean;
}

export interface ClusterFacts {
  readonly serviceCidrs: readonly string[];
  readonly podCidrs: readonly string[];
  /**
   * For each family, up to one ready endpoint on this node and one elsewhere. Endpoints at the
   * host's own addresses are left out, since traffic to them is not forwarded.
   */
  readonly endpoints: readonly SampleEndpoint[];
  /** Whether any Service accepts connections from outside the cluster. */
  readonly servesOutsiders: boolean;
  readonly healthCheckNodePort?: number;
}

export const NO_FACTS: ClusterFacts = {
  serviceCidrs: [],
  podCidrs: [],
  endpoints: [],
  servesOutsiders: false,
};

export function factsOf(
  state: ClusterState,
  nodeName: string,
  hostAddresses: readonly string[],
): ClusterFacts {
  const samples = new Map<string, SampleEndpoint>();
  let searched = 0;
  for (const { family, ports: [first], endpoints } of state.slices.values()) {
    for (const { address, node, state } of first ? endpoints : []) {
      const isLocal = node === nodeName;
      const kind = family + isLocal;
      if (state !== "ready" || samples.has(kind) || hostAddresses.includes(address)) continue;
      samples.set(kind, { family, address, protocol: first.protocol, port: first.port, isLocal });
    }
    if ((searched += endpoints.length + 1) > MAX_SEARCHED) break;
  }
  const services = state.services.values().take(MAX_SEARCHED).toArray();
  return {
    serviceCidrs: distinct([...state.serviceCidrs.values()].flatMap(({ cidrs }) => cidrs)),
    podCidrs: state.nodes.get(nodeName)?.podCIDRs ?? [],
    endpoints: [...samples.values()],
    servesOutsiders: services.some(({ ports, externalIPs, loadBalancerIPs }) =>
      externalIPs?.length || loadBalancerIPs?.length || ports.some(({ nodePort }) => nodePort)
    ),
    healthCheckNodePort: services.find((each) => each.healthCheckNodePort)?.healthCheckNodePort,
  };
}
