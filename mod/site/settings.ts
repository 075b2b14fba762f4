/** The site's flags and configuration fields. */
import { isLoopback } from "../../rules/model/mod.ts";
import { DETECTION_MS } from "../../rules/site/liveness.ts";
import { badValue, type Given, type Note } from "../config/given.ts";
import { labelKey } from "../config/label_types.ts";
import type { Settings } from "../config/settings.ts";
import { setting } from "../config/table/setting.ts";
import type { SettingsGroup } from "../config/table/table.ts";
import { boolean, duration, period, text, type ValueType } from "../config/value_types.ts";

declare module "../config/settings.ts" {
  interface Settings {
    readonly offlineProbes: boolean;
    /** How long a hold may last once the cluster is reachable again. Zero turns holds off. */
    readonly reconnectGraceMs: number;
    /** How long after a peer falls silent its endpoints are out of the rules. Zero is never. */
    readonly peerTimeoutMs: number;
    /** Absent while `--pod-addresses` is empty. */
    readonly podAddresses?: PodAddressSettings;
  }
  interface SavedStateSettings {
    /** Serve this node's saved pod addresses after a reboot, before the cluster confirms them. */
    readonly trustPodAddresses: boolean;
  }
}

export interface PodAddressSettings {
  /** The container runtime's CNI result cache. */
  readonly directory: string;
  /** The copy that `edgeproxy handover-pods` writes, for an agent that may not read the cache. */
  readonly copy?: string;
}

const peerTimeout: ValueType<number> = {
  ...period,
  expected: `a duration from ${
    DETECTION_MS / 1000
  }s to 576h, or 0 to leave dead nodes to the cluster`,
  parse(raw: unknown): number | undefined {
    const milliseconds = period.parse(raw);
    return milliseconds && milliseconds < DETECTION_MS ? undefined : milliseconds;
  },
};

const ROWS = {
  siteLabel: setting({
    flag: "site-label",
    field: "edgeproxy.siteLabel",
    type: labelKey,
    default: "",
    affects: "source",
    help: "Define the site as the Nodes that share this node's value of this label, instead of " +
      "those found on its subnets. PreferClose and PreferSameZone then prefer the site.",
    everyday: true,
  }),
  stayOnSite: setting({
    flag: "stay-on-site",
    field: "edgeproxy.stayOnSite",
    type: boolean,
    default: false,
    affects: "selection",
    help: "Refuse connections to a PreferClose or PreferSameZone Service that has no endpoint " +
      "on the site.",
    everyday: true,
  }),
  trustSavedPodAddresses: setting({
    flag: "trust-saved-pod-addresses",
    field: "edgeproxy.trustSavedPodAddresses",
    type: boolean,
    default: false,
    affects: "saved state",
    help: "After a reboot, serve the site's saved pod addresses before they are confirmed. " +
      "Only for pod networks that give each pod its old address again.",
    everyday: true,
  }),
  offlineProbes: setting({
    flag: "offline-probes",
    field: "edgeproxy.offlineProbes",
    type: boolean,
    default: true,
    help: "While the cluster is unreachable, or with manifests, withdraw endpoints that fail " +
      "TCP probes.",
    everyday: true,
  }),
  peerTimeout: setting({
    flag: "peer-timeout",
    field: "edgeproxy.peerTimeout",
    type: peerTimeout,
    default: DETECTION_MS,
    needsCluster: true,
    help: "Stop using the endpoints of a peer within this time of its falling silent, and reset " +
      "their connections. At least 3s. 0 leaves dead nodes to the cluster.",
    everyday: true,
  }),
  reconnectGrace: setting({
    flag: "reconnect-grace",
    field: "edgeproxy.reconnectGrace",
    type: duration,
    default: 60_000,
    needsCluster: true,
    affects: "saved state",
    help: "How long after reconnecting to keep using pods that were marked unready while their " +
      "node was unreachable. 0 drops them at once.",
    everyday: true,
  }),
  podAddresses: setting({
    flag: "pod-addresses",
    field: "edgeproxy.podAddresses",
    type: text("DIR"),
    default: "/var/lib/cni/results",
    isPath: true,
    help: "Find restarted pods in this CNI result cache, and ask the site's other agents for " +
      "theirs. Empty turns both off.",
    emptyIsOff: true,
    everyday: true,
  }),
  podAddressesCopy: setting({
    flag: "pod-addresses-copy",
    type: text("PATH"),
    default: "",
    help: "Read the CNI cache from this copy, which the handover-pods command keeps. The systemd " +
      "units set it.",
  }),
};

export const SITE_SETTINGS: SettingsGroup = { title: "The site", table: ROWS, resolve };

function resolve(settings: Settings, given: Given, notes: Note[]): Settings {
  const { cluster, rules, savedState, healthzAddress, manifests } = settings;
  const [siteLabel, directory] = [siteLabelOf(given), given.value(ROWS.podAddresses)];
  const hasPeers = directory && (siteLabel || !manifests);
  if (hasPeers && (!healthzAddress || isLoopback(healthzAddress.hostname))) {
    notes.push({
      level: "warn",
      message: "The site's agents find each other's pods over the health port, which is closed " +
        "to them here. Set healthzBindAddress to 0.0.0.0:10256",
    });
  }
  return {
    ...settings,
    cluster: { ...cluster, siteLabel },
    rules: { ...rules, siteLabel, staysOnSite: given.value(ROWS.stayOnSite) },
    savedState: { ...savedState, trustPodAddresses: given.value(ROWS.trustSavedPodAddresses) },
    offlineProbes: given.value(ROWS.offlineProbes),
    peerTimeoutMs: given.value(ROWS.peerTimeout),
    reconnectGraceMs: given.value(ROWS.reconnectGrace),
    podAddresses: directory
      ? { directory, copy: given.value(ROWS.podAddressesCopy) || undefined }
      : undefined,
  };
}

/** `--stay-on-site` needs a label. Ignoring it would let traffic leave that was meant to stay. */
function siteLabelOf(given: Given): string | undefined {
  const label = given.value(ROWS.siteLabel);
  if (label || !given.value(ROWS.stayOnSite)) return label || undefined;
  const fix = "Name the site with edgeproxy.siteLabel or --site-label too";
  throw badValue(given.place(ROWS.stayOnSite), "true", fix);
}
