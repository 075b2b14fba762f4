/** Finds the Services of our class whose VIPs, as far as this node can tell, no node announces. */
import {
  type ClusterState,
  isOurBalancer,
  type NodeContext,
  type Service,
  siteOf,
  vipsOf,
} from "../model/mod.ts";

/** Whether edgeproxy should announce the Service, and this node is in no election for it. */
export function isUnplaced(service: Service, { lan }: NodeContext): boolean {
  return isOurBalancer(service.balancer, lan?.takesClassless ?? false) &&
    !vipsOf(service, lan).length;
}

export interface LinkFacts {
  /** Whether the address is in one of this node's subnets. */
  isOnLink(address: string): boolean;
  /** Whether ARP or NDP for an address on the link has gone unanswered. */
  isUnanswered(address: string): boolean;
}

/** For a Service that `isUnplaced`. Says nothing if another node may well announce it. */
export function whyNoNodeAnnounces(
  { key, loadBalancerIPs: addresses = [] }: Service,
  state: ClusterState,
  context: NodeContext,
  { isOnLink, isUnanswered }: LinkFacts,
): string | undefined {
  const unanswered = addresses.find(isUnanswered);
  if (unanswered) {
    const fix = context.lan ? "add its interface to --announce-interfaces" : "turn on --announce";
    return `No node announces ${unanswered}, the address of ${key}: ${fix}`;
  }
  if (addresses.some(isOnLink)) return undefined;

  const { nodeName, hasNoCluster } = context.settings;
  const site = siteOf(state, context);
  const nodes = state.slicesOf(key).flatMap(({ endpoints }) => endpoints.map(({ node }) => node));
  const isOnSite = site?.value === undefined ||
    nodes.some((node) => node === nodeName || site.peers.some((peer) => peer.key === node));
  if (!isOnSite) return undefined;
  if (!addresses.length) {
    const fix = hasNoCluster
      ? "set its spec.loadBalancerIP"
      : "see its Events, and start the controller if it has none";
    return `No node announces ${key}, since it has no address yet: ${fix}`;
  }
  // A node on another LAN could announce the address, so this needs every sign that there is none.
  const isOnThisLan = (name = nodeName): boolean =>
    name === nodeName || state.nodes.get(name)?.addresses.some(isOnLink) === true;
  const isOneLan = site?.value === undefined
    ? nodes.length > 0 && nodes.every(isOnThisLan)
    : site.peers.every((peer) => isOnThisLan(peer.key));
  return isOneLan
    ? `No node of this site announces ${key}, since none of its addresses is in the site's subnets: give it one that is`
    : undefined;
}
