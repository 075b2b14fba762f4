/** The commands and their own flags. Each body is a file of this folder. */
import { parseAddress } from "../../../rules/model/mod.ts";
import { TABLE } from "../../config/table/table.ts";
import { oneOf, scalar, text } from "../../config/value_types.ts";
import { type Command, type Flag, type Invocation, toggle } from "../command.ts";
import type { InspectOptions, SourceChoice } from "../inquire.ts";

const OUTPUT: Flag<"text" | "json"> = {
  flag: "output",
  short: "o",
  type: oneOf("FORMAT", "text", "json"),
  default: "text",
  help: "Print text or json.",
};

const SOURCE: Flag<SourceChoice> = {
  flag: "source",
  type: oneOf("WHICH", "auto", "agent", "manifests", "saved", "cluster"),
  default: "auto",
  help: "Answer from the agent, manifests, saved (state) or the cluster. With auto it is " +
    "--manifests if given, else the first of these that is there.",
};
const FROM: Flag<string> = {
  flag: "from",
  type: scalar(
    "ADDRESS|node",
    "an IP address, or the word node",
    (word) => word === "node" ? word : parseAddress(word),
  ),
  default: "node",
  help: "The client: a pod's or an outside host's address, or this node.",
};
const UDP = toggle("udp", "Ask about UDP, not TCP.");
const SCTP = toggle("sctp", "Ask about SCTP, not TCP.");
const CONNECT = toggle("connect", "Try the path for real, and name the step that fails.");

function optionsOf({ option }: Invocation): InspectOptions {
  const source = option(SOURCE);
  // The flag, and not the file's field: the agent that runs on that file knows more than it does.
  const namesManifests = source === "auto" && option({ ...TABLE.manifests, flag: "manifests" });
  return { output: option(OUTPUT), source: namesManifests ? "manifests" : source };
}

const STATUS: Command = {
  name: "status",
  summary: "Say how the running agent is doing",
  details: "The exit status is 0 only if all is well.",
  flags: [OUTPUT],
  examples: ["edgeproxy status", "edgeproxy status --output json"],
  start: async ({ loaded, option }) =>
    (await import("./status.ts")).status(loaded.settings, option(OUTPUT)),
};

const SERVICES: Command = {
  name: "services",
  summary: "List Services with their endpoints, and why some are unused",
  details: "NAME is namespace/name, or a name in any namespace.",
  operand: "[NAME]",
  flags: [SOURCE, OUTPUT],
  examples: [
    "edgeproxy services kube-system/kube-dns",
    "edgeproxy services --manifests services.yaml",
  ],
  start: async (call) =>
    (await import("./services.ts")).services(call.loaded.settings, call.operand, optionsOf(call)),
};

const EXPLAIN: Command = {
  name: "explain",
  summary: "Say what happens to a new connection, and why",
  details: "TARGET is namespace/name[:port] or address:port. It sends nothing, and with " +
    "--manifests or saved state it needs no privileges.",
  operand: "<TARGET>",
  flags: [FROM, UDP, SCTP, CONNECT, SOURCE, OUTPUT],
  examples: [
    "edgeproxy explain kube-system/kube-dns:53 --udp --from 10.244.1.7",
    "edgeproxy explain 192.0.2.10:30080 --from 198.51.100.4",
    "edgeproxy explain default/web --manifests services.yaml",
  ],
  start: async (call) => {
    const { loaded, operand, option } = call;
    const options = {
      ...optionsOf(call),
      from: option(FROM),
      udp: option(UDP),
      sctp: option(SCTP),
      connect: option(CONNECT),
    };
    return (await import("./explain.ts")).explain(loaded.settings, operand!, options);
  },
};

const DIFF: Command = {
  name: "diff",
  summary: "Compare the kernel's rules with what they should be",
  details: "The exit status is 1 if they differ, and 2 if they cannot be compared. With no agent " +
    "it needs NET_ADMIN, and the agent's configuration.",
  flags: [SOURCE, OUTPUT],
  examples: ["edgeproxy diff", "edgeproxy diff --source saved --config /etc/edgeproxy/config.yaml"],
  needsLinux: true,
  start: async (call) => (await import("./diff.ts")).diff(call.loaded.settings, optionsOf(call)),
};

const DRY_RUN = toggle("dry-run", "Say what would change, and change nothing.");
const CONFIG_DRIVE = toggle(
  "config-drive",
  "Record the node's name from an OpenStack config drive, for the agent.",
);
const KUBE_PROXY = toggle("kube-proxy", "Remove kube-proxy's rules, and leave edgeproxy's.");
const FORCE = toggle("force", "Remove kube-proxy's rules although edgeproxy has none yet.");

const SETUP: Command = {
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

const DOCTOR: Command = {
  name: "doctor",
  summary: "Look for what keeps Services from working on this node",
  details: "Changes nothing. Run it as root, with the agent's configuration. The exit status " +
    "is 1 if there is any warning or error.",
  flags: [OUTPUT],
  examples: ["edgeproxy doctor --config /etc/edgeproxy/config.yaml"],
  needsLinux: true,
  start: async ({ loaded, option }) =>
    (await import("./doctor.ts")).doctor(loaded.settings, option(OUTPUT)),
};

const CLEANUP: Command = {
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
    }),
};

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
  examples: ["edgeproxy handover --config /etc/edgeproxy/config.yaml"],
  start: async ({ loaded, option }) =>
    (await import("./handover.ts")).handOver(loaded.settings, option(TO)),
};

const HANDOVER_PODS: Command = {
  name: "handover-pods",
  summary: "Copy root's CNI cache for an agent that is not root",
  details: "Keeps the UID and addresses of each running pod in the file --pod-addresses-copy, " +
    "until it is stopped. Without --pod-addresses it exits. edgeproxy-pods.service runs it.",
  examples: ["edgeproxy handover-pods --config config.yaml --pod-addresses-copy /run/pods"],
  needsLinux: true,
  start: async ({ loaded }) => (await import("./handover_pods.ts")).handOverPods(loaded.settings),
};

const RUN: Command = {
  name: "run",
  summary: "Keep the kernel in step with the Services (the default)",
  details: "It needs NET_ADMIN. A stop leaves the rules in place, SIGHUP reads the " +
    "configuration again, and SIGUSR2 hands announced addresses to other nodes.",
  examples: [
    "edgeproxy --config /etc/edgeproxy/config.yaml",
    "edgeproxy run --kubeconfig kubeconfig --cluster-cidr 10.244.0.0/16",
    "edgeproxy run --manifests /etc/edgeproxy/services",
  ],
  needsLinux: true,
  logsSettings: true,
  start: async ({ loaded }) => (await import("./run.ts")).run(loaded),
};

const CONTROLLER: Command = {
  name: "controller",
  summary: "Give LoadBalancer Services their addresses, from pools",
  details: "For Services of the class edgeproxy/lan, which agents with --announce then answer " +
    "for. A cluster needs one, with no privileges on its node. Several may run at once.",
  examples: ["edgeproxy controller --address-pools 192.168.1.200-192.168.1.220"],
  start: async ({ loaded }) => (await import("./controller.ts")).controller(loaded),
};

const RENDER: Command = {
  name: "render",
  summary: "Print the whole ruleset as nftables JSON",
  details: "It reads manifests or the cluster, needs no privileges and changes nothing.",
  examples: ["edgeproxy render --manifests services.yaml | nft --check -j -f -"],
  start: async ({ loaded }) => (await import("./render.ts")).render(loaded),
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
  CLEANUP,
  CONTROLLER,
  HANDOVER,
  HANDOVER_PODS,
];
