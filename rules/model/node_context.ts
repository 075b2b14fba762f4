/** Combines the settings, this node's Node and the host's facts into the inputs of the rules. */
import { anyContains, familyOf } from "./address.ts";
import type { ClusterState } from "./cluster_state.ts";
import { type Lan, lanOf } from "./lan.ts";
import type { Endpoint, Family, Labels, Node, RuleSettings } from "./objects.ts";
import { type Host, type Primary, primaryOf, type SeenAddresses } from "./primary_address.ts";
import { distinct } from "./values.ts";

/** What the agent remembers about its Node, beyond what the cluster reports. */
export interface NodeHistory {
  /** Used in place of a deleted Node, since its pods and addresses are still on the host. */
  readonly formerNode?: Node;
  readonly seenAddresses?: SeenAddresses;
}

/**
 * Everything that the rules depend on besides Services, slices and overrides. Any change to it
 * renders the whole ruleset again.
 */
export interface NodeContext {
  readonly settings: RuleSettings;
  readonly families: readonly Family[];
  readonly nodeExists: boolean;
  /** A Node with our name has been seen, so an endpoint with another `nodeName` is remote. */
  readonly nameIsProven: boolean;
  readonly zone?: string;
  /**
   * Set only while the Node is deleted. A live Node's labels are kept out of the context, so that a
   * change to them does not render everything again.
   */
  readonly formerLabels?: Labels;
  readonly podCIDRs: readonly string[];
  readonly serviceCIDRs: readonly string[];
  readonly primaryAddresses: readonly string[];
  /** Families whose primary address is missing or is not the Node's, if NodePorts use it. */
  readonly strayPrimaries: readonly Primary[];
  readonly nodePortAddresses: readonly string[];
  readonly dropsInvalid: boolean;
  /** This and `bridges` are absent on a cluster's node, which must forward for its pods too. */
  readonly forwarding?: Host["forwarding"];
  readonly bridges?: Host["bridges"];
  /** Absent without `--announce`. */
  readonly lan?: Lan;
  /** False once the kernel has refused the rules for session affinity. */
  readonly affinity: boolean;
}

export function nodeContext(
  settings: RuleSettings,
  state: ClusterState,
  host: Host,
  { formerNode, seenAddresses = [] }: NodeHistory = {},
): NodeContext {
  const node = state.nodes.get(settings.nodeName) ?? formerNode;
  const { bindAddress, nodePortAddresses: { primary, cidrs } } = settings;
  const primaries = host.families.map((family): Primary =>
    bindAddress && familyOf(bindAddress) === family
      ? { addresses: [bindAddress] }
      : primaryOf(family, node, host, seenAddresses)
  );
  const primaryAddresses = primaries.flatMap(({ addresses }) => addresses);
  return {
    settings,
    families: host.families,
    nodeExists: state.nodes.has(settings.nodeName),
    nameIsProven: node !== undefined,
    zone: node?.zone,
    formerLabels: state.nodes.has(settings.nodeName) ? undefined : node?.labels,
    podCIDRs: node?.podCIDRs ?? [],
    serviceCIDRs: distinct([...state.serviceCidrs.values()].flatMap((each) => each.cidrs)).sort(),
    primaryAddresses,
    strayPrimaries: primaries.filter(({ remark }) => primary && remark),
    nodePortAddresses: distinct([
      ...primary ? primaryAddresses : [],
      ...host.addresses.filter((address) => anyContains(cidrs, address)),
    ]).sort(),
    dropsInvalid: Boolean(settings.dropsInvalid) && !host.tcpIsLiberal,
    ...settings.hasNoCluster && { forwarding: host.forwarding, bridges: host.bridges },
    lan: settings.announce && lanOf(settings.announce, host),
    affinity: true,
  };
}

/**
 * Whether every local address serves NodePorts. That includes an address that has only a local
 * route, and is on no interface.
 */
export function hasNodePortsEverywhere(family: Family, { settings }: NodeContext): boolean {
  return settings.nodePortAddresses.cidrs.includes(family === "ip" ? "0.0.0.0/0" : "::/0");
}

export function isLocal(endpoint: Endpoint, context: NodeContext): boolean {
  return endpoint.node === context.settings.nodeName;
}

export function runsHere(endpoint: Endpoint, context: NodeContext): boolean {
  return isLocal(endpoint, context) || anyContains(context.podCIDRs, endpoint.address);
}

/** Whether the endpoint could reach itself through this node's rules. True if that is unknown. */
export function mayHairpin(endpoint: Endpoint, context: NodeContext): boolean {
  return !context.nameIsProven || endpoint.node === undefined || runsHere(endpoint, context);
}
