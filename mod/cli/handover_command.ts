import { text } from "../config/value_types.ts";
import type { Command, Flag } from "./command.ts";

const TO: Flag<string> = {
  flag: "to",
  type: text("FOLDER"),
  default: "/run/edgeproxy-credentials",
  help: "Where to write the copy.",
};

export const HANDOVER: Command = {
  name: "handover",
  summary: "Copy root's credentials for an agent that is not root",
  details: "Writes the kubeconfig's current context, with the files that it names, as one file " +
    "that the caller's group can read. edgeproxy-credentials.service runs it.",
  flags: [TO],
  examples: ["edgeproxy handover --config /etc/edgeproxy/config.yaml"],
  start: async ({ loaded, option }) =>
    (await import("./handover.ts")).handOver(loaded.settings, option(TO)),
};
