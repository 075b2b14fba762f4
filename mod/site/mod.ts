/**
 * Keeps a site's Services working while the cluster is unreachable, and just after it returns.
 * The manual's page is docs/reference/site.md.
 */
import type { Command } from "../feature/command.ts";
import type { Feature } from "../feature/feature.ts";
import { SITE_SETTINGS } from "./settings.ts";

const HANDOVER_PODS: Command = {
  name: "handover-pods",
  summary: "Copy root's CNI cache for an agent that is not root",
  details: "Keeps the UID and addresses of each running pod in the file --pod-addresses-copy, " +
    "until it is stopped. Between changes it is only a shell that waits. With an empty " +
    "--pod-addresses it exits. edgeproxy-pods.service runs it.",
  examples: ["edgeproxy handover-pods --config config.yaml --pod-addresses-copy /run/pods"],
  needsLinux: true,
  isDaemon: true,
  start: async ({ loaded }) => (await import("./pods/handover.ts")).handOverPods(loaded.settings),
};

export const SITE: Feature = {
  ...SITE_SETTINGS,
  commands: [HANDOVER_PODS],
  concerns: [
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
