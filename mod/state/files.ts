export const STATE_FILE = "state";
/** A snapshot being written; a rename makes it the state. */
export const NEXT_FILE = "state.next";
/** The last state that could not be used, kept for whoever wants to know why. */
export const SET_ASIDE_FILE = "state.set-aside";
/** Which interface had each of the Node's addresses. */
export const NODE_ADDRESSES_FILE = "node-addresses";
/** The endpoints that are in use although the cluster has written them off. */
export const HOLDS_FILE = "holds";
/** The other nodes of the site, and whose pod addresses are in doubt. */
export const PEERS_FILE = "peers";
/** Since when the cluster has been away, and how long it was the last time. */
export const OUTAGE_FILE = "outage";

/** Where a file's next content is written. */
export function nextOf(name: string): string {
  return `${name}.next`;
}

/**
 * In the runtime directory: the kernel's rules came from the cluster in this boot, and not from a
 * firewall's copy of an earlier one. The saved state cannot always tell: its disk may be full.
 */
export const BOOT_MARK_FILE = "confirmed-in-boot";

/** All that edgeproxy ever puts in its state directory. */
export const STATE_FILE_NAMES: readonly string[] = [
  STATE_FILE,
  NEXT_FILE,
  SET_ASIDE_FILE,
  ...[NODE_ADDRESSES_FILE, HOLDS_FILE, PEERS_FILE, OUTAGE_FILE].flatMap((
    name,
  ) => [name, nextOf(name)]),
];
