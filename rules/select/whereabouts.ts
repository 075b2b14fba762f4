/** Where a site's pods are now, by the word of the nodes that run them. */
import type { Endpoint, Node } from "../model/mod.ts";
import { anyContains, familyOf, inFamily } from "../model/mod.ts";
import type { PodOverride } from "./overrides.ts";

/** A pod's network, as its node's container runtime has set it up in this boot. */
export interface Sandbox {
  readonly id: string;
  readonly uid: string;
  /** Those of its main interface come first. */
  readonly addresses: readonly string[];
}

/** An endpoint that the cluster has placed on one of the site's nodes. */
export interface PlacedPod {
  readonly endpoint: Endpoint;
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
  readonly pods: Readonly<Record<string, PodReport>>;
}

/** The runtime knows a static pod by a hash, and the cluster by another UID. */
export function isStaticPodUid(uid: string): boolean {
  return /^[\da-f]{32}$/.test(uid);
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
  if (!address || hasMoved && !isCredible(address)) return { heldBack: "no sandbox" };
  const silentPorts = tcpPorts
    .filter((port) => silent.some((each) => each.address === address && each.port === port));
  return {
    heldBack: false,
    ...hasMoved && { address },
    ...silentPorts.length && { silentPorts, isSilent: silentPorts.length === tcpPorts.length },
  };
}

/** Whether the pod is anything but what the cluster says: at its listed address, and listening. */
export function contradictsCluster({ heldBack, address, silentPorts }: PodOverride): boolean {
  return Boolean(heldBack || address || silentPorts);
}

/**
 * Where a node may say that a pod has moved to: its own pod ranges or, for a network that hands
 * out addresses regardless of those, the cluster's. Never to an address of a node.
 */
export function isCredibleMove(
  listed: string,
  address: string,
  { podCIDRs }: Node,
  clusterCidrs: readonly string[],
  nodeAddresses: readonly string[],
): boolean {
  const ranges = anyContains(podCIDRs, listed) ? podCIDRs : [...podCIDRs, ...clusterCidrs];
  return anyContains(ranges, address) && !nodeAddresses.includes(address);
}
