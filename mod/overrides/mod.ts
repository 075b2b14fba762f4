import type { OverriderClass } from "./overrider.ts";
import { OfflineProbes } from "./probes.ts";
import { RebootHold } from "./reboot_hold.ts";

/** Where two set the same field of an address, the later wins. */
export const OVERRIDERS: readonly OverriderClass[] = [RebootHold, OfflineProbes];
