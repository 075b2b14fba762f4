/** The commands, in the order of `--help`. */
import type { Command } from "./command.ts";
import { HANDOVER } from "./handover_command.ts";
import { INSPECT_COMMANDS } from "./inspect_commands.ts";
import { CLEANUP, DOCTOR, SETUP } from "./node_commands.ts";

const RUN: Command = {
  name: "run",
  summary: "Keep the kernel in step with the Services (the default)",
  details: "It needs NET_ADMIN. A stop leaves the rules in place, and SIGHUP reads the " +
    "configuration again.",
  examples: [
    "edgeproxy --config /etc/edgeproxy/config.yaml",
    "edgeproxy run --kubeconfig kubeconfig --cluster-cidr 10.244.0.0/16",
    "edgeproxy run --manifests /etc/edgeproxy/services",
  ],
  needsLinux: true,
  logsSettings: true,
  start: async ({ loaded }) => (await import("./run.ts")).run(loaded),
};

const RENDER: Command = {
  name: "render",
  summary: "Print the whole ruleset as nftables JSON",
  details: "It reads manifests or the cluster, needs no privileges and changes nothing.",
  examples: ["edgeproxy render --manifests services.yaml | nft --check -j -f -"],
  start: async ({ loaded }) => (await import("./render.ts")).render(loaded),
};

export const COMMANDS: readonly Command[] = [
  RUN,
  ...INSPECT_COMMANDS,
  RENDER,
  SETUP,
  DOCTOR,
  CLEANUP,
  HANDOVER,
];
