import { anyContains, familyOf, inFamily } from "./address.ts";
import type { ClusterState } from "./cluster_state.ts";
import { FAMILIES, type Family, type Node, type RuleSettings } from "./model.ts";

/** What the machine itself says. */
export interface Host {
  readonly families: readonly Family[];
  /** Neither loopback nor link-local. */
  readonly addresses: readonly string[];
  /** The host's own best guess at a primary address, at most one of each family. */
  readonly defaultAddresses: readonly string[];
}

/** What the agent has learnt that the cluster has not said. */
export interface Doubts {
  /** Dead to probes: `address:port` for TCP, and the bare address for other protocols. */
  readonly withdrawn?: ReadonlySet<string>;
  /** The state is from before a reboot, so this node's pods may have swapped addresses. */
  readonly localPodsUnconfirmed?: boolean;
  /** Stands in for a Node that has been deleted: its pods and addresses are still there. */
  readonly formerNode?: Node;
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
  readonly nodePortAddresses: readonly string[];
  readonly withdrawn: ReadonlySet<string>;
  /** Present while local endpoints are held back: those on the host's network stay in use. */
  readonly holdBackAllBut?: readonly string[];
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
  const primaryAddresses = FAMILIES.flatMap((family) => primaryOf(family, settings, node, host));
  const { primary, cidrs } = settings.nodePortAddresses;
  return {
    settings,
    families: host.families,
    nodeExists: state.nodes.has(settings.nodeName),
    nameIsProven: node !== undefined,
    zone: node?.zone,
    podCIDRs: node?.podCIDRs ?? [],
    serviceCIDRs: distinct([...state.serviceCidrs.values()].flatMap((each) => each.cidrs)),
    primaryAddresses,
    nodePortAddresses: distinct([
      ...primary ? primaryAddresses : [],
      ...host.addresses.filter((address) => anyContains(cidrs, address)),
    ]),
    withdrawn: doubts.withdrawn ?? new Set(),
    holdBackAllBut: doubts.localPodsUnconfirmed ? distinct(host.addresses) : undefined,
    affinity: true,
  };
}

export function sameContext(a: NodeContext, b: NodeContext): boolean {
  const asText = (context: NodeContext): string =>
    JSON.stringify({ ...context, withdrawn: distinct(context.withdrawn) });
  return a === b || asText(a) === asText(b);
}

function primaryOf(
  family: Family,
  { bindAddress }: RuleSettings,
  node: Node | undefined,
  host: Host,
): string[] {
  if (bindAddress && familyOf(bindAddress) === family) return [bindAddress];
  const claimed = inFamily(family, node?.addresses);
  // An empty list is a Node whose kubelet has yet to report; one without this family chose so.
  if (node?.addresses.length && !claimed.length) return [];
  // Offline, a new DHCP lease never reaches the Node, and the old address may be a neighbour's.
  const held = claimed.filter((address) => host.addresses.includes(address));
  return held.length ? held : inFamily(family, host.defaultAddresses);
}

function distinct(texts: Iterable<string>): string[] {
  return [...new Set(texts)].sort();
}
