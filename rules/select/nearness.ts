/** Ranks endpoints by distance, for a Service with topology keys or `PreferClose`. */
import {
  ANYWHERE,
  type ClusterState,
  type Endpoint,
  HOSTNAME_LABEL,
  isLocal,
  labelValue,
  type NodeContext,
  ownLabels,
  type Service,
  ZONE_LABEL,
} from "../model/mod.ts";

export interface Nearness {
  /** One node label key for each tier, with the nearest first. The last may be `*`. */
  readonly keys: readonly string[];
  /** Returns the index of the first key that the endpoint matches, or Infinity for none. */
  tierOf(endpoint: Endpoint): number;
  isOnSite(endpoint: Endpoint): boolean;
}

/** Returns undefined if the Service has no preference between endpoints. */
export function nearnessOf(
  service: Service,
  state: ClusterState,
  context: NodeContext,
): Nearness | undefined {
  const { siteLabel, staysOnSite } = context.settings;
  if (!service.topologyKeys && !(service.prefersClose && siteLabel)) return undefined;
  const labels = ownLabels(state, context);
  const ownSite = siteLabel && labelValue(labels, siteLabel) !== undefined ? siteLabel : undefined;
  // A node without the site label counts as a site of its own if traffic must stay on site.
  // Otherwise it belongs to no site, and has no preference.
  const keys = service.topologyKeys ??
    (staysOnSite ? [ownSite ?? HOSTNAME_LABEL] : ownSite && [ownSite, ANYWHERE]);
  if (!keys) return undefined;

  const shares = (endpoint: Endpoint, key: string): boolean => {
    if (key === ANYWHERE) return true;
    if (key === HOSTNAME_LABEL) return isLocal(endpoint, context);
    const ours = key === ZONE_LABEL ? context.zone : labelValue(labels, key);
    if (ours === undefined) return false;
    if (isLocal(endpoint, context)) return true;
    if (key === ZONE_LABEL && endpoint.zone) return endpoint.zone === ours;
    return labelValue(state.nodes.get(endpoint.node ?? "")?.labels, key) === ours;
  };
  const siteKey = ownSite ?? keys.find((key) => key !== HOSTNAME_LABEL && key !== ANYWHERE);
  return {
    keys,
    tierOf(endpoint): number {
      const tier = keys.findIndex((key) => shares(endpoint, key));
      return tier < 0 ? Infinity : tier;
    },
    isOnSite: (endpoint) => isLocal(endpoint, context) || !!siteKey && shares(endpoint, siteKey),
  };
}
