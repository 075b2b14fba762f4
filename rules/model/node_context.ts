import { anyContains, familyOf } from "./address.ts";
import type { ClusterState } from "./cluster_state.ts";
import { type Lan, lanOf } from "./lan.ts";
import type { Endpoint, Family, Labels, Node, RuleSettings } from "./objects.ts";
import { type Host, type Primary, primaryOf, type SeenAddresses } from "./primary_address.ts";
import { distinct } from "./values.ts";

/** What is remembered of the Node, beyond what the cluster says now. */
export interface NodeHistory {
  /** Stands in for a Node that has been deleted: its pods and addresses are still there. */
  readonly formerNode?: Node;
  readonly seenAddresses?: SeenAddresses;
}

/** All that the rules depend on besides Services, slices and overrides. A change rebuilds them. */
export interface NodeContext {
  readonly settings: RuleSettings;
  readonly families: readonly Family[];
  readonly nodeExists: boolean;
  /** A Node has had our name, so an endpoint with another `nodeName` is elsewhere. */
  readonly nameIsProven: boolean;
  readonly zone?: string;
  /** Only while the Node is deleted: a change to its labels should rebuild nothing. */
  readonly formerLabels?: Labels;
  readonly podCIDRs: readonly string[];
  readonly serviceCIDRs: readonly string[];
  readonly primaryAddresses: readonly string[];
  /** Those that matter to NodePorts, and are not what the Node says. */
  readonly strayPrimaries: readonly Primary[];
  readonly nodePortAddresses: readonly string[];
  readonly dropsInvalid: boolean;
  /** Both are absent on a cluster's node, which forwards for its pods too. */
  readonly forwarding?: Host["forwarding"];
  readonly bridges?: Host["bridges"];
  /** Absent without `--announce`. */
  readonly lan?: Lan;
  /** False once the kernel has refused the rules for it. */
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

/** Then an address that is only a local route serves NodePorts too, though no interface has it. */
export function hasNodePortsEverywhere(family: Family, { settings }: NodeContext): boolean {
  return settings.nodePortAddresses.cidrs.includes(family === "ip" ? "0.0.0.0/0" : "::/0");
}

export function isLocal(endpoint: Endpoint, context: NodeContext): boolean {
  return endpoint.node === context.settings.nodeName;
}

export function runsHere(endpoint: Endpoint, context: NodeContext): boolean {
  return isLocal(endpoint, context) || anyContains(context.podCIDRs, endpoint.address);
}

/** Whether it could reach itself through this node's rules. In doubt, it could. */
export function mayHairpin(endpoint: Endpoint, context: NodeContext): boolean {
  return !context.nameIsProven || endpoint.node === undefined || runsHere(endpoint, context);
}
