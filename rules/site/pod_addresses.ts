/**
 * Compares where the cluster lists a pod with where the node that runs it finds it, and turns the
 * difference into an override. The node wins, because after a power failure the API server repeats
 * the old addresses until the kubelets have reported.
 */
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
  /** The pod's UID. cri-dockerd does not record it. */
  readonly uid?: string;
  /** The pod's `namespace/name`. */
  readonly name?: string;
  /** The main interface's addresses come first. */
  readonly addresses: readonly string[];
}

/** An endpoint that the cluster has placed on one of the site's nodes. */
export interface PlacedPod {
  readonly endpoint: Endpoint;
  readonly namespace: string;
  readonly tcpPorts: readonly number[];
}

/** What a node reports about one of its pods. No addresses means that the pod is not running. */
export interface PodReport {
  readonly addresses: readonly string[];
  /** The TCP ports on which the pod does not listen yet. */
  readonly silent?: readonly { readonly address: string; readonly port: number }[];
}

/**
 * The answer to `GET /pods`. `pods` is by UID, and leaves out those that the node does not know.
 */
export interface NodeReport {
  readonly node: string;
  /** The node has rebooted and its kubelet has not reported since, so pods may have moved. */
  readonly rebooted: boolean;
  /** The kernel's boot ID. */
  readonly boot?: string;
  /** This changes whenever the same request might get a different answer. */
  readonly revision?: string;
  /** The addresses in the request that any pod has, even a pod that was not asked about. */
  readonly occupied?: readonly string[];
  readonly pods: Readonly<Record<string, PodReport>>;
}

/** A peer's last report. */
export interface PeerAnswer {
  readonly pods: ReadonlyMap<string, PodReport>;
  readonly occupied: readonly string[];
  /** The `podKey` of each pod that was asked about, as the cluster listed it at that time. */
  readonly listed: ReadonlySet<string>;
}

/**
 * The runtime knows a static pod by a hash, which is not the UID of its mirror pod in the cluster.
 */
export function hasClusterUid({ uid }: Sandbox): boolean {
  return uid !== undefined && !/^[\da-f]{32}$/.test(uid);
}

export function podNameOf({ namespace, endpoint: { pod } }: PlacedPod): string | undefined {
  return pod && `${namespace}/${pod}`;
}

/** Returns the listed address if the pod still has it, or else its first of the same family. */
export function addressNow(
  { address }: Endpoint,
  addresses: readonly string[],
): string | undefined {
  return addresses.includes(address) ? address : inFamily(familyOf(address), addresses)[0];
}

/**
 * The override for a pod that its node has reported. A pod that has moved to an address which
 * `isCredible` rejects is not served at all.
 */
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

/** Whether the pod is gone, at another address than the listed one, or not listening. */
export function contradictsCluster({ unconfirmed, address, silentPorts }: PodOverride): boolean {
  return Boolean(unconfirmed || address || silentPorts);
}

/**
 * Whether to accept a peer's report that its pod has moved to `address`. That must be in the peer's
 * pod CIDRs or, if the pod network ignores those (as Calico does), in the cluster's. It must never
 * be a node's own address.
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

/**
 * The overrides for a peer's pods: those that it reports differently from the cluster, and those
 * that need its confirmation and lack it.
 */
export function peerOverrides(
  pods: readonly PlacedPod[],
  answer: PeerAnswer | undefined,
  needsConfirming: (endpoint: Endpoint) => boolean,
  isCredible: (listed: string, address: string) => boolean,
): [string, PodOverride][] {
  const reports = pods.map(({ endpoint }) => answer && reportIn(answer, endpoint));
  const taken = new Set(
    pods.map(({ endpoint }, i) => addressNow(endpoint, reports[i]?.addresses ?? [])),
  );
  const occupied = new Set(answer?.occupied);
  // A pod that was listed after the request was sent may itself be the occupant of its address.
  const isTaken = (endpoint: Endpoint): boolean =>
    answer?.listed.has(podKey(endpoint)) === true &&
    (taken.has(endpoint.address) || occupied.has(endpoint.address));
  const overrideOf = (pod: PlacedPod, report?: PodReport): PodOverride | undefined => {
    const { address, uid } = pod.endpoint;
    if (report) return overrideFrom(pod, report, (found) => isCredible(address, found));
    // The endpoint names no pod, so no peer could ever confirm it.
    if (!uid) return undefined;
    if (isTaken(pod.endpoint)) return { unconfirmed: "address taken" };
    if (needsConfirming(pod.endpoint)) {
      return { unconfirmed: answer ? "peer rebooted" : "node silent" };
    }
  };
  return pods.flatMap((pod, i) => {
    const override = overrideOf(pod, reports[i]);
    return override && contradictsCluster(override) ? [[podKey(pod.endpoint), override]] : [];
  });
}

/**
 * If the cluster has listed the pod at a new address since the request, the report may be the older
 * of the two. It then counts only if it agrees.
 */
function reportIn({ pods, listed }: PeerAnswer, endpoint: Endpoint): PodReport | undefined {
  const report = pods.get(endpoint.uid ?? "");
  const counts = listed.has(podKey(endpoint)) || report?.addresses.includes(endpoint.address);
  return endpoint.uid && counts ? report : undefined;
}

/**
 * The pods that have just become ready or changed address, which only their kubelet can have
 * reported. Changes that were missed in an outage may be older than a reboot, so they do not count.
 */
export function reportedByKubelet({ changes, wasMissed }: Delivery): Endpoint[] {
  return (wasMissed ? [] : changes).flatMap(({ before, object }) => {
    if (before?.kind !== "EndpointSlice" || object?.kind !== "EndpointSlice") return [];
    const byUid = new Map(before.endpoints.map((each) => [each.uid, each]));
    return object.endpoints.filter(({ uid, address, state }) => {
      const was = uid && byUid.get(uid);
      return was && (was.address !== address || was.state === "unready" && state === "ready");
    });
  });
}
