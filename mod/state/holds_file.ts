/** Keeps the holds over restarts and reboots, in a file that older releases never open. */
import type { Hold } from "../../rules/select/mod.ts";
import { HOLDS_FILE } from "./files.ts";
import { SideFile } from "./side_file.ts";

export class HoldsFile extends SideFile<readonly Hold[]> {
  constructor(directory: string) {
    super(directory, HOLDS_FILE, (all) => all.every(isHold));
  }
}

/** A hold only names an endpoint of the state, so nothing in it reaches the kernel. */
function isHold({ service, address, uid = "", node = "", boot = "", spentMs }: Hold): boolean {
  return Number.isFinite(spentMs) &&
    [service, address, uid, node, boot].every((each) => typeof each === "string");
}
