/**
 * Which settings the commands read, as flag names for `Command.settings`. These lists only choose
 * what `--help` shows.
 */
import { KERNEL_SETTINGS } from "../config/table/host.ts";
import type { Setting } from "../config/table/setting.ts";
import { API_SERVER_FLAGS } from "../feature/command.ts";
import { SCHEMA } from "../features.ts";

/** Where a command finds the Services when it does not ask the agent. */
export const SOURCE_FLAGS = [
  "manifests",
  ...API_SERVER_FLAGS,
  "service-selector",
  "hostname-override",
  "state-dir",
  ...flagsThatAffect("source"),
];

/** What decides a Service's frontends and backends. */
export const SELECTION_FLAGS = [
  "feature-gates",
  ...flagsThatAffect("selection"),
];

/** What else shapes the rules. */
export const RULE_FLAGS = [
  "bind-address",
  "proxy-mode",
  "cluster-cidr",
  "nodeport-addresses",
  "iptables-localhost-nodeports",
  "localhost-relay-port",
  "detect-local-mode",
  "pod-bridge-interface",
  "pod-interface-name-prefix",
  "masquerade-all",
  "iptables-masquerade-bit",
  "service-counters",
  "conntrack-tcp-be-liberal",
];

/** What decides which endpoints of the saved state are used. */
export const SAVED_STATE_FLAGS = flagsThatAffect("saved state");

/** What says where the pods are, for the checks of forwarding, bridges and firewalls. */
export const POD_NETWORK_FLAGS = ["cluster-cidr", "detect-local-mode", "pod-bridge-interface"];

/** What `setup` applies to the kernel and `doctor` checks. Only the agent sets its OOM score. */
export const KERNEL_FLAGS = [
  ...Object.values(KERNEL_SETTINGS).map(({ flag }) => flag!).filter((flag) =>
    flag !== "oom-score-adj"
  ),
  "service-counters",
];

function flagsThatAffect(what: Setting["affects"]): string[] {
  return SCHEMA.all.flatMap(({ flag, affects }) => flag && affects === what ? [flag] : []);
}
