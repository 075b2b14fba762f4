/** The commands that only look. */
import { parseAddress } from "../../rules/address.ts";
import { TABLE } from "../config/table/table.ts";
import { boolean, oneOf, scalar } from "../config/value_types.ts";
import type { Command, Flag, Invocation } from "./command.ts";
import type { InspectOptions, SourceChoice } from "./inspect_source.ts";
import { OUTPUT } from "./output_flag.ts";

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
const UDP: Flag<boolean> = {
  flag: "udp",
  type: boolean,
  default: false,
  help: "Ask about UDP, not TCP.",
};
const SCTP: Flag<boolean> = {
  flag: "sctp",
  type: boolean,
  default: false,
  help: "Ask about SCTP, not TCP.",
};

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
  start: async (invocation) =>
    (await import("./services.ts")).services(
      invocation.loaded.settings,
      invocation.operand,
      optionsOf(invocation),
    ),
};

const EXPLAIN: Command = {
  name: "explain",
  summary: "Say what happens to a new connection, and why",
  details: "TARGET is namespace/name[:port] or address:port. It sends nothing, and with " +
    "--manifests or saved state it needs no privileges.",
  operand: "<TARGET>",
  flags: [FROM, UDP, SCTP, SOURCE, OUTPUT],
  examples: [
    "edgeproxy explain kube-system/kube-dns:53 --udp --from 10.244.1.7",
    "edgeproxy explain 192.0.2.10:30080 --from 198.51.100.4",
    "edgeproxy explain default/web --manifests services.yaml",
  ],
  start: async (invocation) => {
    const { loaded, operand, option } = invocation;
    const flags = { from: option(FROM), udp: option(UDP), sctp: option(SCTP) };
    return (await import("./explain.ts")).explain(loaded.settings, operand!, {
      ...optionsOf(invocation),
      ...flags,
    });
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
  start: async (invocation) =>
    (await import("./diff.ts")).diff(invocation.loaded.settings, optionsOf(invocation)),
};

export const INSPECT_COMMANDS: readonly Command[] = [STATUS, SERVICES, EXPLAIN, DIFF];
