import { anyContains, familyOf } from "./address.ts";
import type { ClusterState } from "./cluster_state.ts";
import type { Family, Node, RuleSettings } from "./objects.ts";
import { type Host, type Primary, primaryOf, type Sightings } from "./primary_address.ts";

export type { Host };

/** What the agent has learnt that the cluster has not said. */
export interface Doubts {
  /** Dead to probes: `address:port` for TCP, and the bare address for other protocols. */
  readonly withdrawn?: ReadonlySet<string>;
  /** The state is from before a reboot, so this node's pods may have swapped addresses. */
  readonly localPodsUnconfirmed?: boolean;
  /** Stands in for a Node that has been deleted: its pods and addresses are still there. */
  readonly formerNode?: Node;
  readonly sightings?: Sightings;
}

/** All that the rules depend on besides Services and slices. A change means a new Ruleset. */
export interface NodeContext {
  readonly settings: RuleSettings;
  readonly families: readonly Family[];
  readonly nodeExists: boolean;
  /** A Node has had our name, so an endpoint with another `nodeName` is elsewhere. */
  readonly nameIsProven: boolean;
  readonly zone?: string;
  readonly podCIDRs: readonly string[];
  readonly serviceCIDRs: readonly string[];
  readonly primaryAddresses: readonly string[];
  /** Those that matter to NodePorts, and are not what the Node says. */
  readonly strayPrimaries: readonly Primary[];
  readonly nodePortAddresses: readonly string[];
  readonly withdrawn: ReadonlySet<string>;
  /** Present while local endpoints are held back: those on the host's network stay in use. */
  readonly holdBackAllBut?: readonly string[];
  readonly dropsInvalid: boolean;
  /** False once the kernel has refused the rules for it. */
  readonly affinity: boolean;
}

export function nodeContext(
  settings: RuleSettings,
  state: ClusterState,
  host: Host,
  doubts: Doubts = {},
): NodeContext {
  const node = state.nodes.get(settings.nodeName) ?? doubts.formerNode;
  const { bindAddress, nodePortAddresses: { primary, cidrs } } = settings;
  const { sightings = [] } = doubts;
  const primaries = host.families.map((family): Primary =>
    bindAddress && familyOf(bindAddress) === family
      ? { addresses: [bindAddress] }
      : primaryOf(family, node, host, sightings)
  );
  const primaryAddresses = primaries.flatMap(({ addresses }) => addresses);
  return {
    settings,
    families: host.families,
    nodeExists: state.nodes.has(settings.nodeName),
    nameIsProven: node !== undefined,
    zone: node?.zone,
    podCIDRs: node?.podCIDRs ?? [],
    serviceCIDRs: distinct([...state.serviceCidrs.values()].flatMap((each) => each.cidrs)),
    primaryAddresses,
    strayPrimaries: primaries.filter(({ remark }) => primary && remark),
    nodePortAddresses: distinct([
      ...primary ? primaryAddresses : [],
      ...host.addresses.filter((address) => anyContains(cidrs, address)),
    ]),
    withdrawn: doubts.withdrawn ?? new Set(),
    holdBackAllBut: doubts.localPodsUnconfirmed ? distinct(host.addresses) : undefined,
    dropsInvalid: Boolean(settings.dropsInvalid) && !host.tcpIsLiberal,
    affinity: true,
  };
}

/** Then an address that is only a local route serves NodePorts too, though no interface has it. */
export function hasNodePortsEverywhere(family: Family, { settings }: NodeContext): boolean {
  return settings.nodePortAddresses.cidrs.includes(family === "ip" ? "0.0.0.0/0" : "::/0");
}

export function sameContext(a: NodeContext, b: NodeContext): boolean {
  const asText = (context: NodeContext): string =>
    JSON.stringify({ ...context, withdrawn: distinct(context.withdrawn) });
  return a === b || asText(a) === asText(b);
}

function distinct(texts: Iterable<string>): string[] {
  return [...new Set(texts)].sort();
}
