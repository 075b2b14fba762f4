/** The site: the Nodes that have this node's value of `--site-label`. */
import type { ClusterState } from "./cluster_state.ts";
import { labelValue } from "./labels.ts";
import type { NodeContext } from "./node_context.ts";
import type { Labels, Node } from "./objects.ts";
import { sortedBy } from "./values.ts";

export interface Site {
  readonly label: string;
  /** Absent if this node lacks the label. */
  readonly value?: string;
  /** The site's other Nodes, sorted by name. */
  readonly peers: readonly Node[];
}

export function ownLabels(state: ClusterState, context: NodeContext): Labels | undefined {
  return state.nodes.get(context.settings.nodeName)?.labels ?? context.formerLabels;
}

export function siteOf(state: ClusterState, context: NodeContext): Site | undefined {
  const { siteLabel: label, nodeName } = context.settings;
  if (!label) return undefined;
  const value = labelValue(ownLabels(state, context), label);
  const peers = state.nodes.values().filter(({ key, labels }) =>
    key !== nodeName && value !== undefined && labelValue(labels, label) === value
  );
  return { label, value, peers: sortedBy(peers, ({ key }) => key) };
}
