/** The names of the ruleset's tables and shared sets. */

/** One table of this name in each family. */
export const TABLE = "edgeproxy";

/** Filled by packets, not by the agent: which client stays with which endpoint. */
export const AFFINITY_SET = "affinity";

/** Their elements carry the new-connection counters. */
export const COUNTER_SETS = { address: "counted", nodePort: "node-port-counted" } as const;

export const VERDICT_MAPS = { address: "frontends", nodePort: "node-ports" } as const;
export const CLUSTER_IPS = "cluster-ips";
export const NODE_PORT_ADDRESSES = "node-port-addresses";
export const ANNOUNCED = "announced";
export const HAIRPINS = "hairpins";
export const RELAYED_PORTS = "relayed-ports";

/** The chain that lets only Service traffic be forwarded. */
export const FORWARD_FILTER = "forward-services-only";

/** These decide between edgeproxy's rules and kube-proxy's: see precedence.ts. */
export const LEASE = "agent-lease";
export const STALE_KUBE_PROXY = "stale-kube-proxy";
export const YIELDED_FLOWS = "yielded-flows";
export const RETURNED_FLOWS = "returned-flows";
export const SUPERSEDED = "superseded";
export const SUPERSEDED_IPS = "superseded-ips";

/** Starts the names of the maps and picks that serve a frontend while its own are rewritten. */
export const SPARE = "spare-";
