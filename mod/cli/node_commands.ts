/** The commands that prepare, check and clear a node. */
import { duration } from "../config/value_types.ts";
import { type Command, type Flag, toggle } from "../feature/command.ts";
import { OUTPUT } from "./inspection_commands.ts";
import { settingArguments, settingFlagsOf } from "./setting_flags.ts";

const DRY_RUN = toggle("dry-run", "Say what would change, and change nothing.");
const CONFIG_DRIVE = toggle(
  "config-drive",
  "Record the node's name from an OpenStack config drive, for the agent.",
);
const KUBE_PROXY = toggle("kube-proxy", "Remove kube-proxy's rules, and leave edgeproxy's.");
const FORCE = toggle("force", "Remove kube-proxy's rules although edgeproxy has none yet.");

export const SETUP: Command = {
  name: "setup",
  summary: "Prepare the kernel once, and exit",
  details: "Loads modules, proves the nftables features and sets sysctls, so that the agent " +
    "needs only NET_ADMIN. Run it as root at each boot, with the agent's configuration.",
  flags: [DRY_RUN, CONFIG_DRIVE],
  examples: ["edgeproxy setup --config /etc/edgeproxy/config.yaml --dry-run"],
  needsLinux: true,
  start: async ({ loaded, option }) =>
    (await import("./setup.ts")).setup(loaded, {
      dryRun: option(DRY_RUN),
      configDrive: option(CONFIG_DRIVE),
    }),
};

export const DOCTOR: Command = {
  name: "doctor",
  summary: "Look for what keeps Services from working on this node",
  details: "Changes nothing. Run it as root. It takes the running agent's settings, under any " +
    "flags; with no agent, give it --config. The exit status is 1 if there is any warning or error.",
  flags: [OUTPUT],
  examples: ["edgeproxy doctor", "edgeproxy doctor --config /etc/edgeproxy/config.yaml"],
  needsLinux: true,
  start: async ({ loaded, option }) =>
    (await import("../diagnose/doctor/command.ts")).doctor(
      loaded.settings,
      option(OUTPUT),
      settingFlagsOf(option),
    ),
};

export const CLEANUP: Command = {
  name: "cleanup",
  summary: "Remove edgeproxy's rules and files, or kube-proxy's rules",
  details: "First stop the proxy whose rules are to go, or it will put them back.",
  flags: [KUBE_PROXY, DRY_RUN, FORCE],
  examples: ["edgeproxy cleanup", "edgeproxy cleanup --kube-proxy"],
  needsLinux: true,
  start: async ({ loaded, option }) =>
    (await import("./cleanup.ts")).cleanup(loaded, {
      kubeProxy: option(KUBE_PROXY),
      dryRun: option(DRY_RUN),
      force: option(FORCE),
    }, settingFlagsOf(option)),
};

const PART_TIMEOUT: Flag<number> = {
  flag: "part-timeout",
  type: duration,
  default: 60_000,
  help: "How long each part may take, before a note stands in for it.",
};
const RULES_ONLY = toggle("rules-only", "Print all nftables rules as text, and write no archive.");

export const REPORT: Command = {
  name: "report",
  summary: "Write one archive for a support case, with no credentials",
  details: "Run it as root. FILE must be new; - is standard output. By default it is named " +
    "after the node and the time, in the current folder.",
  operand: "[FILE]",
  flags: [PART_TIMEOUT, RULES_ONLY],
  examples: ["edgeproxy report", "edgeproxy report - >report.tar.gz"],
  needsLinux: true,
  start: async ({ loaded, operand, option }) => {
    const { printRules, report } = await import("../diagnose/report/command.ts");
    return option(RULES_ONLY) ? printRules() : report(loaded.settings, {
      file: operand,
      partTimeoutMs: option(PART_TIMEOUT),
      flags: settingFlagsOf(option),
      typedFlags: settingArguments(option),
    });
  },
};
