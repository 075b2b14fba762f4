/** Keeps the peers, and whose pod addresses are in doubt, over restarts and reboots. */
import { parseAddress, parseCidr } from "../../../rules/model/mod.ts";
import { PEERS_FILE } from "../../state/files.ts";
import { SideFile } from "../../state/side_file.ts";

/** A peer; or this node, for as long as it is in doubt. A peer's Node is in the state itself. */
export interface SavedNode {
  readonly name: string;
  /** It was found on the LAN, and is not a peer by its label. */
  readonly isFound?: true;
  /** Which of its Node's addresses its agent has answered at. */
  readonly address?: string;
  /** Kept here too, since this file can be written before the peer's Node is saved. */
  readonly podCIDRs?: readonly string[];
  /** The boot ID under which the cluster last confirmed its pods' addresses. */
  readonly boot?: string;
  readonly inDoubt?: true;
}

export class PeersFile extends SideFile<readonly SavedNode[]> {
  constructor(directory: string) {
    super(directory, PEERS_FILE, (all) => all.every(isSavedNode));
  }
}

function isSavedNode({ name, address, podCIDRs = [], boot = "" }: SavedNode): boolean {
  return typeof name === "string" && typeof boot === "string" &&
    (address === undefined || parseAddress(address) === address) &&
    podCIDRs.every((cidr) => parseCidr(cidr) === cidr);
}
