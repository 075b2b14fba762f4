/** Writes a snapshot or appends a batch. After a power cut, each is complete or has no effect. */
import {
  changeTo,
  type ClusterObject,
  type Kind,
  type ObjectChange,
} from "../../rules/model/mod.ts";
import { NEXT_FILE, STATE_FILE } from "./files.ts";
import { encodeHeader, RecordEncoder, type Stamp } from "./format.ts";
import type { Extent } from "./replay.ts";

/** A record's size by `weightOf`: some 50 kB, which blocks the event loop for under 1 ms. */
const RECORD_WEIGHT = 600;

export function weightOf(object: ClusterObject | undefined): number {
  return 3 + (object?.kind === "EndpointSlice" ? object.endpoints.length : 0);
}

/** The caller syncs the directory, since the new file is in place even if that sync fails. */
export async function writeSnapshot(
  directory: string,
  objects: readonly ClusterObject[],
  stamp: Stamp,
): Promise<Extent> {
  const next = `${directory}/${NEXT_FILE}`;
  const discard = (): Promise<void> => Deno.remove(next).catch(() => {});
  await Deno.mkdir(directory, { recursive: true, mode: 0o700 });
  await discard();
  try {
    using file = await Deno.open(next, { write: true, createNew: true, mode: 0o600 });
    const changes = objects.values().map(changeTo);
    const bytes = await writeAll(file, encodeHeader()) + await writeBatch(file, 0, changes, stamp);
    const { ino: inode } = await file.stat();
    await Deno.rename(next, `${directory}/${STATE_FILE}`);
    return { inode, batches: 1, snapshotBytes: bytes, bytes };
  } catch (error) {
    await discard();
    throw error;
  }
}

/** Returns undefined if the file is no longer the one that `extent` describes. */
export async function appendBatch(
  directory: string,
  extent: Extent,
  changes: readonly ObjectChange[],
  stamp: Stamp,
): Promise<Extent | undefined> {
  using file = await openIfRegular(`${directory}/${STATE_FILE}`);
  if (!file) return;
  const { ino, size } = await file.stat();
  if (ino !== extent.inode || size < extent.bytes) return;
  // Cut off a torn batch first, so that its records cannot be read as part of this one.
  const cutBack = (): Promise<void> => file.truncate(extent.bytes).then(() => file.syncData());
  if (size > extent.bytes) await cutBack();
  await file.seek(extent.bytes, Deno.SeekMode.Start);
  try {
    const bytes = extent.bytes + await writeBatch(file, extent.batches, changes, stamp);
    return { ...extent, batches: extent.batches + 1, bytes };
  } catch (error) {
    // On a full disk, a partial batch would take the space that the next attempt needs.
    await cutBack().catch(() => {});
    throw error;
  }
}

/** Checks the type first, since opening a FIFO would block until it had a reader. */
async function openIfRegular(path: string): Promise<Deno.FsFile | undefined> {
  try {
    return (await Deno.stat(path)).isFile ? await Deno.open(path, { write: true }) : undefined;
  } catch (error) {
    if (!(error instanceof Deno.errors.NotFound)) throw error;
  }
}

async function writeBatch(
  file: Deno.FsFile,
  batch: number,
  changes: Iterable<ObjectChange>,
  stamp: Stamp,
): Promise<number> {
  const record = { batch, put: [] as ClusterObject[], delete: [] as [Kind, string][] };
  const encoder = new RecordEncoder();
  let bytes = 0, records = 1, weight = 0;
  for (const { kind, key, object } of changes) {
    if (weight >= RECORD_WEIGHT) {
      bytes += await writeAll(file, encoder.encode(record));
      record.put.length = record.delete.length = weight = 0;
      records++;
    }
    if (object) record.put.push(object);
    else record.delete.push([kind, key]);
    weight += weightOf(object);
  }
  bytes += await writeAll(file, encoder.encode({ ...record, commit: { ...stamp, records } }));
  await file.syncData();
  return bytes;
}

async function writeAll(file: Deno.FsFile, bytes: Uint8Array): Promise<number> {
  for (let done = 0; done < bytes.length;) done += await file.write(bytes.subarray(done));
  return bytes.length;
}
