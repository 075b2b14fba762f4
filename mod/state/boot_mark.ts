/**
 * Notes that the kernel's rules came from the cluster in this boot, and not from a firewall's
 * copy of an earlier one. The saved state cannot always tell: its disk may be full or read-only.
 */
import { bootId } from "./clock.ts";

export const BOOT_MARK_FILE = "confirmed-in-boot";

export function markThisBoot(runtimeDirectory: string): void {
  try {
    Deno.writeTextFileSync(`${runtimeDirectory}/${BOOT_MARK_FILE}`, bootId() ?? "");
  } catch {
    // The saved state's own boot id then decides alone.
  }
}

export function isThisBootMarked(runtimeDirectory: string): boolean {
  try {
    return Deno.readTextFileSync(`${runtimeDirectory}/${BOOT_MARK_FILE}`) === bootId();
  } catch {
    return false;
  }
}
