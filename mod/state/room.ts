/** Making do on a disk that is nearly full. */
import { attempt } from "../async/mod.ts";
import { freeSpace } from "../linux/free_space.ts";
import { log } from "../log/mod.ts";
import { SET_ASIDE_FILE, STATE_FILE_NAMES } from "./files.ts";
import type { Extent } from "./replay.ts";

/** The journal may grow to this, or to the snapshot's size, before the two are rewritten as one. */
const MIN_JOURNAL_BYTES = 256 * 1024;
const BLOCK_BYTES = 4096;

export function isOutOfRoom(error: unknown): boolean {
  return ["ENOSPC", "EDQUOT"].includes((error as { code: string }).code);
}

/** What a kill in the middle of a write has left behind. */
export function removeHalfWritten(directory: string): void {
  for (const name of STATE_FILE_NAMES) {
    if (name.endsWith(".next")) attempt(() => Deno.removeSync(`${directory}/${name}`));
  }
}

/** A state that cannot be used is worth less than the room for one that can. */
export async function makingRoom<T>(directory: string, write: () => Promise<T>): Promise<T> {
  try {
    return await write();
  } catch (error) {
    if (!isOutOfRoom(error)) throw error;
    const aside = `${directory}/${SET_ASIDE_FILE}`;
    await Deno.remove(aside).catch(() => Promise.reject(error));
    log.info(`Removed ${aside}, since the disk is full`);
    return await write();
  }
}

/** Early too, before the journal takes the room that a new snapshot needs beside the old. */
export async function isDueForCompaction(directory: string, extent: Extent): Promise<boolean> {
  const { bytes, snapshotBytes } = extent;
  const journal = bytes - snapshotBytes;
  if (journal > Math.max(snapshotBytes, MIN_JOURNAL_BYTES)) return true;
  if (journal < BLOCK_BYTES) return false;
  const spare = (await freeSpace(directory) ?? Infinity) - snapshotBytes;
  return spare >= 0 && journal > spare;
}
