import type { RuleSettings } from "../../rules/model/mod.ts";
import type { LogSettings } from "../log/mod.ts";

export interface ListenAddress {
  readonly hostname: string;
  readonly port: number;
}

/** With none of these set, the pod's own service account is used. */
export interface ClusterSettings {
  readonly kubeconfig?: string;
  /** Replaces the server's URL. */
  readonly master?: string;
  /** Replaces the server's URL with several, tried in turn. */
  readonly apiServers: readonly string[];
  /** The least time between the lists that follow reconnections. */
  readonly auditPeriodMs?: number;
  /** The uplink is paid by the byte. */
  readonly metered?: boolean;
  /** The Nodes that have this node's value of it are followed. */
  readonly siteLabel?: string;
  /** A label selector for Services and EndpointSlices. */
  readonly serviceSelector?: string;
}

/** Zero, or false, leaves the kernel's value. */
export interface ConntrackSettings {
  readonly maxPerCore: number;
  readonly min: number;
  readonly tcpEstablishedSeconds: number;
  readonly tcpCloseWaitSeconds: number;
  readonly udpSeconds: number;
  readonly udpStreamSeconds: number;
  readonly tcpBeLiberal: boolean;
}

export interface SavedStateSettings {
  readonly directory: string;
  /** Zero sets no bound. */
  readonly maxAgeMs: number;
}

/**
 * Flags, environment, file and defaults, merged and checked. It is plain JSON. Each feature adds
 * its own fields by declaration merging, in its `settings.ts`.
 */
export interface Settings {
  readonly configFile?: string;
  /** A file or folder that stands in for the cluster. */
  readonly manifests?: string;
  readonly cluster: ClusterSettings;
  readonly rules: RuleSettings;
  /** `clusterCIDR`, whichever way pods are detected. */
  readonly clusterCidrs: readonly string[];
  readonly syncPeriodMs: number;
  /** Zero commits a lone change at once. */
  readonly minSyncPeriodMs: number;
  /** Absent where the listener is turned off. */
  readonly healthzAddress?: ListenAddress;
  readonly metricsAddress?: ListenAddress;
  readonly bindAddressHardFail: boolean;
  readonly conntrack: ConntrackSettings;
  readonly oomScoreAdj: number;
  readonly savedState: SavedStateSettings;
  readonly runtimeDirectory: string;
  /** Accept a kernel whose version number is below the minimum. */
  readonly skipVersionCheck: boolean;
  readonly log: LogSettings;
  /** The effective KubeProxyConfiguration, for `/configz`. */
  readonly configz: Readonly<Record<string, unknown>>;
}
