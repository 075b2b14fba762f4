/**
 * Keeps a site's Services working while the cluster is unreachable, and just after it returns.
 * The manual's page is docs/reference/site.md.
 *
 * - `probes/` withdraws pods that die during an outage.
 * - `pods/` finds this node's pods after a reboot, when they may have new addresses.
 * - `peers/` finds the site's other nodes, notices when one dies, and asks them where their pods are.
 * - `holds/` keeps using the pods that the cluster marked unready because of the outage.
 *
 * The decisions that need no I/O are in rules/site/.
 */
import type { Command } from "../feature/command.ts";
import type { Feature } from "../feature/feature.ts";
import { SITE_SETTINGS } from "./settings.ts";

const HANDOVER_PODS: Command = {
  name: "handover-pods",
  summary: "Copy root's CNI cache for an agent that is not root",
  details: "Writes the UID and addresses of each running pod to the file --pod-addresses-copy, " +
    "and keeps that up to date until stopped. Between changes only a waiting shell stays in " +
    "memory. It exits if --pod-addresses is empty. edgeproxy-pods.service runs it.",
  settings: ["pod-addresses-copy", "pod-addresses"],
  examples: ["edgeproxy handover-pods --config config.yaml --pod-addresses-copy /run/pods"],
  needsLinux: true,
  isDaemon: true,
  start: async ({ loaded }) => (await import("./pods/handover.ts")).handOverPods(loaded.settings),
};

export const SITE: Feature = {
  ...SITE_SETTINGS,
  commands: [HANDOVER_PODS],
  concerns: [
    "PeerDown",
    "PodsNotFound",
    "NoSiteLabel",
    "ProbesFailing",
    "EndpointsHeld",
    "EndpointsStarting",
    "EndpointsHeldBack",
  ],
  loadAgent: () => import("./agent.ts"),
  loadDiagnosis: () => import("./diagnosis.ts"),
};
