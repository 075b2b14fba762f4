/** What the checks of a node need to know of its cluster. Small, and plain JSON. */
import { type ClusterState, distinct, type Family, type Protocol } from "../../rules/model/mod.ts";

export interface SampleEndpoint {
  readonly family: Family;
  readonly address: string;
  readonly protocol: Protocol;
  readonly port: number;
  readonly isLocal: boolean;
}

export interface ClusterFacts {
  readonly serviceCidrs: readonly string[];
  readonly podCidrs: readonly string[];
  /** In each family, one on this node and one elsewhere. None has an address of the host's. */
  readonly endpoints: readonly SampleEndpoint[];
  /** Some Service takes connections from outside the cluster. */
  readonly servesOutsiders: boolean;
  readonly healthCheckNodePort?: number;
}

export const NO_FACTS: ClusterFacts = {
  serviceCidrs: [],
  podCidrs: [],
  endpoints: [],
  servesOutsiders: false,
};

/** The agent asks often, so the search for samples must not grow with the cluster. */
const MOST_SEARCHED = 5000;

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
    if ((searched += endpoints.length + 1) > MOST_SEARCHED) break;
  }
  const services = state.services.values().take(MOST_SEARCHED).toArray();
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
