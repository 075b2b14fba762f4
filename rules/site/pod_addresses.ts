/** Where a site's pods are now, by the word of the nodes that run them. */
import {
  anyContains,
  type Delivery,
  type Endpoint,
  familyOf,
  inFamily,
  type Node,
} from "../model/mod.ts";
import { podKey, type PodOverride } from "../select/overrides.ts";

/** A pod's network, as its node's container runtime has set it up in this boot. */
export interface Sandbox {
  readonly id: string;
  /** Its pod's. cri-dockerd does not tell it. */
  readonly uid?: string;
  /** Its pod's `namespace/name`. */
  readonly name?: string;
  /** Those of its main interface come first. */
  readonly addresses: readonly string[];
}

/** An endpoint that the cluster has placed on one of the site's nodes. */
export interface PlacedPod {
  readonly endpoint: Endpoint;
  readonly namespace: string;
  readonly tcpPorts: readonly number[];
}

/** What a node says of one of its pods. With no address, it knows that the pod is not running. */
export interface PodReport {
  readonly addresses: readonly string[];
  /** Where it has not begun to listen. */
  readonly silent?: readonly { readonly address: string; readonly port: number }[];
}

/** What a node says of the pods that it was asked about, by UID. It leaves out those it lacks. */
export interface NodeReport {
  readonly node: string;
  /** Its pods may have new addresses that the cluster has not confirmed. */
  readonly rebooted: boolean;
  /** The kernel's boot ID. */
  readonly boot?: string;
  /** It changes whenever the answer to the same question may have. */
  readonly revision?: string;
  /** Those of the addresses in the question that a pod has. It may be one that nobody asked about. */
  readonly occupied?: readonly string[];
  readonly pods: Readonly<Record<string, PodReport>>;
}

/** A peer's last report. */
export interface PeerAnswer {
  readonly pods: ReadonlyMap<string, PodReport>;
  readonly occupied: readonly string[];
  /** The `podKey` of each, as the cluster listed it when the question was asked. */
  readonly listed: ReadonlySet<string>;
}

/** The runtime knows a static pod by a hash, and the cluster by another UID. */
export function hasClusterUid({ uid }: Sandbox): boolean {
  return uid !== undefined && !/^[\da-f]{32}$/.test(uid);
}

export function podNameOf({ namespace, endpoint: { pod } }: PlacedPod): string | undefined {
  return pod && `${namespace}/${pod}`;
}

/** Its listed address if it still has that, else its first of the family. */
export function addressNow(
  { address }: Endpoint,
  addresses: readonly string[],
): string | undefined {
  return addresses.includes(address) ? address : inFamily(familyOf(address), addresses)[0];
}

/** For a pod that its node has reported. It is served nowhere but where `isCredible` allows. */
export function overrideFrom(
  { endpoint, tcpPorts }: PlacedPod,
  { addresses, silent = [] }: PodReport,
  isCredible: (address: string) => boolean = () => true,
): PodOverride {
  const address = addressNow(endpoint, addresses);
  const hasMoved = address !== endpoint.address;
  if (!address || hasMoved && !isCredible(address)) return { unconfirmed: "no sandbox" };
  const silentPorts = tcpPorts
    .filter((port) => silent.some((each) => each.address === address && each.port === port));
  return {
    unconfirmed: false,
    ...hasMoved && { address },
    ...silentPorts.length && { silentPorts, isSilent: silentPorts.length === tcpPorts.length },
  };
}

/** Whether the pod is anything but what the cluster says: at its listed address, and listening. */
export function contradictsCluster({ unconfirmed, address, silentPorts }: PodOverride): boolean {
  return Boolean(unconfirmed || address || silentPorts);
}

/**
 * Where a node may say that a pod has moved to: its own pod ranges or, for a network that hands
 * out addresses regardless of those, the cluster's. Never to an address of a node.
 */
export function isCredibleMove(
  listed: string,
  address: string,
  { podCIDRs }: Pick<Node, "podCIDRs">,
  clusterCidrs: readonly string[],
  nodeAddresses: readonly string[],
): boolean {
  const ranges = anyContains(podCIDRs, listed) ? podCIDRs : [...podCIDRs, ...clusterCidrs];
  return anyContains(ranges, address) && !nodeAddresses.includes(address);
}

/** Where a peer's word differs from the cluster's, or is needed and missing. */
export function peerOverrides(
  pods: readonly PlacedPod[],
  answer: PeerAnswer | undefined,
  needsItsWord: (endpoint: Endpoint) => boolean,
  isCredible: (listed: string, address: string) => boolean,
): [string, PodOverride][] {
  const reports = pods.map(({ endpoint }) => answer && reportIn(answer, endpoint));
  const taken = new Set(
    pods.map(({ endpoint }, i) => addressNow(endpoint, reports[i]?.addresses ?? [])),
  );
  const occupied = new Set(answer?.occupied);
  // A pod that was listed after the question may itself be the one at its address.
  const isTaken = (endpoint: Endpoint): boolean =>
    answer?.listed.has(podKey(endpoint)) === true &&
    (taken.has(endpoint.address) || occupied.has(endpoint.address));
  const overrideOf = (pod: PlacedPod, report?: PodReport): PodOverride | undefined => {
    const { address, uid } = pod.endpoint;
    if (report) return overrideFrom(pod, report, (found) => isCredible(address, found));
    // It names no pod, so no peer could ever vouch for it.
    if (!uid) return undefined;
    if (isTaken(pod.endpoint)) return { unconfirmed: "address taken" };
    if (needsItsWord(pod.endpoint)) {
      return { unconfirmed: answer ? "peer rebooted" : "node silent" };
    }
  };
  return pods.flatMap((pod, i) => {
    const override = overrideOf(pod, reports[i]);
    return override && contradictsCluster(override) ? [[podKey(pod.endpoint), override]] : [];
  });
}

/** Of a pod that the cluster has listed anew since, it counts only where the two agree. */
function reportIn({ pods, listed }: PeerAnswer, endpoint: Endpoint): PodReport | undefined {
  const report = pods.get(endpoint.uid ?? "");
  const counts = listed.has(podKey(endpoint)) || report?.addresses.includes(endpoint.address);
  return endpoint.uid && counts ? report : undefined;
}

/**
 * The pods that have just become ready or been given another address, which only their kubelet can
 * have reported. What happened out of contact may be older than a reboot, and does not count.
 */
export function relistedIn({ changes, wasMissed }: Delivery): Endpoint[] {
  return (wasMissed ? [] : changes).flatMap(({ before, object }) => {
    if (before?.kind !== "EndpointSlice" || object?.kind !== "EndpointSlice") return [];
    const byUid = new Map(before.endpoints.map((each) => [each.uid, each]));
    return object.endpoints.filter(({ uid, address, state }) => {
      const was = uid && byUid.get(uid);
      return was && (was.address !== address || was.state === "unready" && state === "ready");
    });
  });
}
