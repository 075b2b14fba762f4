/** What lowers this node's priority for every VIP: its faults, and maintenance. */
import { FAMILIES, type Family, labelValue } from "../../rules/model/mod.ts";
import type { Availability } from "../../rules/vip/mod.ts";
import type { AgentView } from "../feature/view.ts";
import type { Finding } from "../log/finding.ts";

const EXCLUSION_LABEL = "node.kubernetes.io/exclude-from-external-load-balancers";
/** The host's problems that keep a connection from reaching its pod, in words for `status`. */
const HOST_FAULTS: Readonly<Record<string, string>> = {
  ForwardingOff: "it does not forward Service traffic",
  ForwardDropped: "its firewall drops forwarded packets",
};

export interface NodeCondition {
  /** Why the node may fail to serve a VIP of each family. */
  readonly faults: Partial<Record<Family, string>>;
  readonly availability: Availability;
  /** Why it is not `available`. */
  readonly maintenance?: string;
}

export function conditionOf(
  view: AgentView,
  problems: readonly Finding[],
  isDrained: boolean,
): NodeCondition {
  const faults: Partial<Record<Family, string>> = {};
  if (view.commits.error || view.commits.isOverdue) {
    for (const family of FAMILIES) faults[family] = "its rules are out of date";
  }
  for (const { check, families = FAMILIES } of problems) {
    if (check in HOST_FAULTS) {
      for (const family of families) faults[family] = HOST_FAULTS[check];
    }
  }
  const node = view.ruleset?.state.nodes.get(view.settings.rules.nodeName);
  const draining = isDrained && "it is drained" || node?.cordoned && "it is cordoned" ||
    node?.leaving && "its Node is being deleted";
  if (draining) return { faults, availability: "draining", maintenance: draining };
  // As for a cloud's load balancers, any value but false excludes the node. kubeadm's is empty.
  return /^(false|f|0)$/i.test(labelValue(node?.labels, EXCLUSION_LABEL) ?? "false")
    ? { faults, availability: "available" }
    : { faults, availability: "excluded", maintenance: `it has the label ${EXCLUSION_LABEL}` };
}
