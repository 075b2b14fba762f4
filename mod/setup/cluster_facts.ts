/**
 * What the checks of a node need to know about its cluster. The agent sends this to `doctor`, so it
 * is small and is plain JSON.
 */
import {
  distinct,
  type Family,
  inFamily,
  isOurBalancer,
  type NodeContext,
  type Protocol,
} from "../../rules/model/mod.ts";
import type { Ruleset } from "../../rules/nft/mod.ts";
import { type Frontend, isVipFrontend } from "../../rules/select/mod.ts";

/** The agent collects these facts often, so the search must not grow with the cluster. */
const MAX_SEARCHED = 5000;
const [MAX_PATHS_PER_FAMILY, MAX_BACKENDS_SEARCHED] = [32, 8];

interface SampleEndpoint {
  readonly family: Family;
  readonly address: string;
  readonly protocol: Protocol;
  readonly port: number;
  readonly isLocal: boolean;
}

/** An address that outside clients connect to, and an endpoint that this node forwards them to. */
interface OutsidePath {
  readonly address: string;
  readonly endpoint: string;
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
  /** A sample of the paths in use. An agent of an earlier release sends none. */
  readonly outsidePaths?: readonly OutsidePath[];
  readonly healthCheckNodePort?: number;
}

export const NO_FACTS: ClusterFacts = {
  serviceCidrs: [],
  podCidrs: [],
  endpoints: [],
  servesOutsiders: false,
};

export function factsOf(
  ruleset: Ruleset,
  hostAddresses: readonly string[],
): ClusterFacts {
  const { state, context: { settings: { nodeName } } } = ruleset;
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
    outsidePaths: ruleset.tables.flatMap(({ claims }) =>
      samplePaths(claims.winners(), ruleset.context, hostAddresses)
    ),
    healthCheckNodePort: services.find((each) => each.healthCheckNodePort)?.healthCheckNodePort,
  };
}

function samplePaths(
  frontends: Iterable<Frontend>,
  context: NodeContext,
  hostAddresses: readonly string[],
): OutsidePath[] {
  const paths = new Map<string, OutsidePath>();
  for (const frontend of Iterator.from(frontends).take(MAX_SEARCHED)) {
    const { backends } = frontend.outsiderSelection ?? frontend.selection;
    for (const address of entrancesOf(frontend, context)) {
      for (
        const { address: endpoint, endpoint: { node } } of backends.slice(0, MAX_BACKENDS_SEARCHED)
      ) {
        if (hostAddresses.includes(endpoint)) continue;
        const isLocal = node === context.settings.nodeName;
        // One pod here stands for all. Those elsewhere may each have a route of their own.
        paths.set(`${address} ${isLocal || endpoint}`, { address, endpoint, isLocal });
        if (paths.size === MAX_PATHS_PER_FAMILY) return [...paths.values()];
      }
    }
  }
  return [...paths.values()];
}

function entrancesOf(frontend: Frontend, context: NodeContext): string[] {
  const { type, family, address, service } = frontend;
  if (type === "clusterIP") return [];
  if (type === "nodePort") {
    // NodePorts may be open on every interface, including some that are not meant to forward.
    const served = inFamily(family, context.nodePortAddresses);
    const primary = served.filter((each) => context.primaryAddresses.includes(each));
    return primary.length ? primary : served;
  }
  const isOthersVip = type === "loadBalancer" && !isVipFrontend(frontend, context) &&
    isOurBalancer(service.balancer, context.lan?.takesClassless ?? false);
  return isOthersVip ? [] : [address!];
}
