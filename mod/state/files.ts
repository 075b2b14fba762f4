/** The names of the files that the agent saves. docs/reference/state.md gives their formats. */

export const STATE_FILE = "state";
/** A snapshot that is being written. It is then renamed over the state. */
export const NEXT_FILE = "state.next";
/** The last state that could not be used, kept for diagnosis. */
export const SET_ASIDE_FILE = "state.set-aside";
/** Which interface had each of the Node's addresses. */
export const NODE_ADDRESSES_FILE = "node-addresses";
/** The endpoints kept in use although they were marked unready while their node was unreachable. */
export const HOLDS_FILE = "holds";
/** The site's other nodes, and which nodes' pod addresses are unconfirmed. */
export const PEERS_FILE = "peers";
/** When the current outage began, and how long the last one lasted. */
export const OUTAGE_FILE = "outage";
/** The DNS Service's cluster IPs whose pods the node's probes cannot reach. */
export const DNS_BLOCKED_FILE = "dns-blocked";
/** The DNS Service's cluster IPs with a pod that may have missed changes. */
export const DNS_LAGGING_FILE = "dns-lagging";
/** Whether `edgeproxy drain` is in force. */
export const DRAIN_FILE = "drain";
/** Since when each VIP has been on its active node, and why. */
export const VIP_HOLDERS_FILE = "vip-holders";
/** Whether the cluster may have a report of concerns from this node. */
export const REPORTED_FILE = "reported";
/** The endpoints that have answered a probe. The runtime directory has a copy. */
export const PROBED_FILE = "probed";

/** The temporary file that is written and then renamed over `name`. */
export function nextOf(name: string): string {
  return `${name}.next`;
}

/**
 * This file, in the runtime directory, says that the kernel's rules came from the source in this
 * boot, and are not a firewall's restored copy from an earlier boot. The saved state cannot always
 * say so, because its disk may be full.
 */
export const BOOT_MARK_FILE = "confirmed-in-boot";

/** The state file, its side files and their temporary files. */
export const STATE_FILE_NAMES: readonly string[] = [
  STATE_FILE,
  NEXT_FILE,
  SET_ASIDE_FILE,
  ...[
    NODE_ADDRESSES_FILE,
    HOLDS_FILE,
    PEERS_FILE,
    OUTAGE_FILE,
    DNS_BLOCKED_FILE,
    DNS_LAGGING_FILE,
    DRAIN_FILE,
    VIP_HOLDERS_FILE,
    REPORTED_FILE,
    PROBED_FILE,
  ]
    .flatMap((name) => [name, nextOf(name)]),
];
