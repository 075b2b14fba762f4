/** How near each endpoint is, for a Service that keeps its traffic close. */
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
  /** The tiers, the nearest first: node labels, and perhaps `*`. */
  readonly keys: readonly string[];
  /** The place of the first key that it matches; Infinity if there is none. */
  tierOf(endpoint: Endpoint): number;
  isOnSite(endpoint: Endpoint): boolean;
}

/** Undefined where any endpoint is as good as another. */
export function nearnessOf(
  service: Service,
  state: ClusterState,
  context: NodeContext,
): Nearness | undefined {
  const { siteLabel, staysOnSite } = context.settings;
  if (!service.topologyKeys && !(service.prefersClose && siteLabel)) return undefined;
  const labels = ownLabels(state, context);
  const ownSite = siteLabel && labelValue(labels, siteLabel) !== undefined ? siteLabel : undefined;
  // A node without the label is a site of its own where it must stay, and otherwise on none.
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
