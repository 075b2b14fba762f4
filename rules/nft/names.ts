/** The names in the ruleset that code outside `rules/` needs too. */

/** One table of this name in each family. */
export const TABLE = "edgeproxy";

/** Holds unhooked copies of chains for a moment, while `diff` compares them. */
export const SCRATCH_TABLE = "edgeproxy-diff";

/** Filled by packets, not by the agent: which client stays with which endpoint. */
export const AFFINITY_SET = "affinity";

/** Their elements carry the new-connection counters. */
export const COUNTER_SETS = { address: "counted", nodePort: "node-port-counted" } as const;
