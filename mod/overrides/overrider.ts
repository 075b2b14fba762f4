import type { ClusterState, Host, NodeContext } from "../../rules/model/mod.ts";
import type { Overrides } from "../../rules/select/mod.ts";
import type { Settings } from "../config/settings.ts";
import type { Inspectable } from "../inspect/view.ts";

/** Replaced whenever anything in it changes, the state's Services and slices aside. */
export interface NodeFacts {
  readonly settings: Settings;
  readonly state: ClusterState;
  readonly context: NodeContext;
  readonly host: Host;
  /** The state is from before a reboot, and the source has not confirmed it. */
  readonly rebooted: boolean;
}

/** One way in which the node may know better than the cluster. */
export interface Overrider {
  /** Asked before each commit. It returns the same map until it has news. */
  overrides(facts: NodeFacts): Overrides;
}

/** `changed` asks for a commit, for news that the facts do not bring. */
export type OverriderClass = new (agent: Inspectable, changed: () => void) => Overrider;
