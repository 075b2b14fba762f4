/** Reclaims and budgets space, so that the state can still be saved on a nearly full disk. */
import { attempt } from "../async/mod.ts";
import { freeSpace } from "../linux/free_space.ts";
import { log } from "../log/mod.ts";
import { SET_ASIDE_FILE, STATE_FILE_NAMES } from "./files.ts";
import type { Extent } from "./replay.ts";

/** The journal may grow to this or to the snapshot's size, whichever is more, before compaction. */
const MIN_JOURNAL_BYTES = 256 * 1024;
const BLOCK_BYTES = 4096;

export function isOutOfSpace(error: unknown): boolean {
  return ["ENOSPC", "EDQUOT"].includes((error as { code: string }).code);
}

/** Removes the temporary files that a kill in the middle of a write has left behind. */
export function removeHalfWritten(directory: string): void {
  for (const name of STATE_FILE_NAMES) {
    if (name.endsWith(".next")) attempt(() => Deno.removeSync(`${directory}/${name}`));
  }
}

/** Runs `write`. If the disk is full, removes the state that was set aside and tries once more. */
export async function reclaimingSpace<T>(directory: string, write: () => Promise<T>): Promise<T> {
  try {
    return await write();
  } catch (error) {
    if (!isOutOfSpace(error)) throw error;
    const aside = `${directory}/${SET_ASIDE_FILE}`;
    await Deno.remove(aside).catch(() => Promise.reject(error));
    log.info(`Removed ${aside}, since the disk is full`);
    return await write();
  }
}

/** Compaction is also due early, before the journal takes the space that a new snapshot needs. */
export async function isDueForCompaction(directory: string, extent: Extent): Promise<boolean> {
  const { bytes, snapshotBytes } = extent;
  const journal = bytes - snapshotBytes;
  if (journal > Math.max(snapshotBytes, MIN_JOURNAL_BYTES)) return true;
  if (journal < BLOCK_BYTES) return false;
  const spare = (await freeSpace(directory) ?? Infinity) - snapshotBytes;
  return spare >= 0 && journal > spare;
}
