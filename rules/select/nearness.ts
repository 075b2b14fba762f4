/** Ranks endpoints by distance, for a Service with topology keys or `PreferClose`, or for a VIP. */
import {
  ANYWHERE,
  type ClusterState,
  type Endpoint,
  HOSTNAME_LABEL,
  isLocal,
  isOurBalancer,
  labelValue,
  type NodeContext,
  ownLabels,
  type Service,
  subnetsWith,
  ZONE_LABEL,
} from "../model/mod.ts";

export interface Nearness {
  /** One node label key for each tier, with the nearest first. The last may be `*`. */
  readonly keys: readonly string[];
  /** Returns the index of the first key that the endpoint matches, or Infinity for none. */
  tierOf(endpoint: Endpoint): number;
  isOnSite(endpoint: Endpoint): boolean;
  /** The Service did not ask for this preference, so its hints still apply within a tier. */
  readonly isForVips?: true;
}

/** Returns undefined if the Service has no preference between endpoints. */
export function nearnessOf(
  service: Service,
  state: ClusterState,
  context: NodeContext,
): Nearness | undefined {
  const { siteLabel, staysOnSite } = context.settings;
  if (service.topologyKeys) return nearnessBy(service.topologyKeys, state, context);
  const site = service.prefersClose && siteLabel && siteKeyOf(state, context);
  return site ? nearnessBy(staysOnSite ? [site] : [site, ANYWHERE], state, context) : undefined;
}

/** Whether the Service's VIPs prefer the site although its other addresses do not. */
export function hasVipPreference(service: Service, { settings, lan }: NodeContext): boolean {
  return Boolean(settings.siteLabel) && lan !== undefined &&
    isOurBalancer(service.balancer, lan.takesClassless) &&
    !service.topologyKeys && !service.prefersClose;
}

/**
 * A VIP's clients are on the site's LAN, so it prefers the site's endpoints. Returns undefined if
 * the Service's VIPs have the same preference as its other addresses.
 */
export function vipNearnessOf(
  service: Service,
  state: ClusterState,
  context: NodeContext,
): Nearness | undefined {
  const site = hasVipPreference(service, context) && siteKeyOf(state, context);
  if (!site) return undefined;
  const byLabel = nearnessBy([site, ANYWHERE], state, context);
  // A machine that is no Node has no label, but its address shows whether it is on the LAN.
  const isOnSite = (endpoint: Endpoint): boolean =>
    endpoint.node === undefined
      ? subnetsWith(endpoint.address, context.lan!).length > 0
      : byLabel.isOnSite(endpoint);
  const tierOf = (endpoint: Endpoint): number => isOnSite(endpoint) ? 0 : 1;
  return { keys: byLabel.keys, tierOf, isOnSite, isForVips: true };
}

/**
 * A node without the site label counts as a site of its own if traffic must stay on site. Otherwise
 * it belongs to no site, and has no preference.
 */
function siteKeyOf(state: ClusterState, context: NodeContext): string | undefined {
  return ownSiteLabel(state, context) ??
    (context.settings.staysOnSite ? HOSTNAME_LABEL : undefined);
}

/** Returns the site label's key, if this node has that label. */
function ownSiteLabel(state: ClusterState, context: NodeContext): string | undefined {
  const { siteLabel } = context.settings;
  const value = siteLabel ? labelValue(ownLabels(state, context), siteLabel) : undefined;
  return value === undefined ? undefined : siteLabel;
}

function nearnessBy(keys: readonly string[], state: ClusterState, context: NodeContext): Nearness {
  const labels = ownLabels(state, context);
  const shares = (endpoint: Endpoint, key: string): boolean => {
    if (key === ANYWHERE) return true;
    if (key === HOSTNAME_LABEL) return isLocal(endpoint, context);
    const ours = key === ZONE_LABEL ? context.zone : labelValue(labels, key);
    if (ours === undefined) return false;
    if (isLocal(endpoint, context)) return true;
    if (key === ZONE_LABEL && endpoint.zone) return endpoint.zone === ours;
    return labelValue(state.nodes.get(endpoint.node ?? "")?.labels, key) === ours;
  };
  const siteKey = ownSiteLabel(state, context) ??
    keys.find((key) => key !== HOSTNAME_LABEL && key !== ANYWHERE);
  return {
    keys,
    tierOf(endpoint): number {
      const tier = keys.findIndex((key) => shares(endpoint, key));
      return tier < 0 ? Infinity : tier;
    },
    isOnSite: (endpoint) => isLocal(endpoint, context) || !!siteKey && shares(endpoint, siteKey),
  };
}
