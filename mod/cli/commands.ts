/** The list of commands. Each one imports its code only when it starts. */
import { text } from "../config/value_types.ts";
import { API_SERVER_FLAGS, type Command, type Flag } from "../feature/command.ts";
import { FEATURES } from "../features.ts";
import { DIFF, EXPLAIN, RENDER, SERVICES, STATUS } from "./inspection_commands.ts";
import { CLEANUP, DOCTOR, REPORT, SETUP } from "./node_commands.ts";

const TO: Flag<string> = {
  flag: "to",
  type: text("FOLDER"),
  default: "/run/edgeproxy-credentials",
  help: "Where to write the copy.",
};

const HANDOVER: Command = {
  name: "handover",
  summary: "Copy root's credentials for an agent that is not root",
  details: "Writes the kubeconfig's current context, with the files that it names, as one file " +
    "that the caller's group can read. edgeproxy-credentials.service runs it.",
  flags: [TO],
  settings: [...API_SERVER_FLAGS, "manifests"],
  examples: ["edgeproxy handover --config /etc/edgeproxy/config.yaml"],
  start: async ({ loaded, option }) =>
    (await import("../setup/handover.ts")).handOver(loaded.settings, option(TO)),
};

const RUN: Command = {
  name: "run",
  summary: "Run the agent, which programs nftables (the default)",
  details: "It needs NET_ADMIN. Stopping it leaves the rules in place. SIGHUP reloads the " +
    "configuration, and SIGUSR2 hands this node's VIPs over to other nodes.",
  examples: [
    "edgeproxy --config /etc/edgeproxy/config.yaml",
    "edgeproxy run --kubeconfig kubeconfig --cluster-cidr 10.244.0.0/16",
    "edgeproxy run --manifests /etc/edgeproxy/services",
  ],
  needsLinux: true,
  isDaemon: true,
  logsSettings: true,
  start: async ({ loaded }) => (await import("./run.ts")).run(loaded),
};

/** In the order of `--help`. */
export const COMMANDS: readonly Command[] = [
  RUN,
  STATUS,
  SERVICES,
  EXPLAIN,
  DIFF,
  RENDER,
  SETUP,
  DOCTOR,
  REPORT,
  CLEANUP,
  HANDOVER,
  ...FEATURES.flatMap(({ commands }) => commands),
];
