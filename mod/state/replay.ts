/** Reads a state file a piece at a time, and applies its batches up to the last complete one. */
import type { ClusterObject } from "../../rules/model/mod.ts";
import {
  decodeRecord,
  decodeVersion,
  NEWLINE,
  type Stamp,
  type StateRecord,
  VERSION,
} from "./format.ts";
import { ObjectIndex } from "./object_index.ts";
import { isRecord } from "./validate.ts";

const BUFFER_BYTES = 256 * 1024;
const MAX_HEADER_BYTES = 64;
const MAX_LINE_BYTES = 64 * 1024 * 1024;
/** A torn batch never leaves this many broken lines, and reading on would only delay the start. */
const MAX_BROKEN_LINES = 10_000;

/** The message gives the reason, worded to follow "it", as in "it is damaged". */
export class UnusableState extends Error {}

/** Where a state file's complete batches end, which is where the next one is appended. */
export interface Extent {
  readonly inode: number | null;
  readonly batches: number;
  readonly snapshotBytes: number;
  readonly bytes: number;
}

export interface Replayed {
  readonly objects: ClusterObject[];
  readonly stamp: Stamp;
  readonly extent: Extent;
  /** The file ends in an incomplete batch, as after a power cut. */
  readonly isTorn: boolean;
}

export function replay(file: Deno.FsFile): Replayed {
  const header = readHeader(file);

  const objects = new ObjectIndex<ClusterObject>();
  let stamp: Stamp | undefined;
  let open: StateRecord[] = [];
  let offset = header.length + 1, batches = 0, snapshotBytes = 0, bytes = 0;
  let brokenLines = 0;
  for (const line of readLines(file)) {
    offset += line.length + 1;
    const record = decodeRecord(line);
    if (record === undefined) {
      if (++brokenLines > MAX_BROKEN_LINES) break;
      continue;
    }
    if (!isRecord(record)) throw new UnusableState("is damaged: it contains an invalid value");
    // A batch starts only after the one before is on the disk, so only the last can be torn.
    if (record.batch !== batches) throw new UnusableState("is damaged: a record is missing");
    open.push(record);
    if (brokenLines || record.commit?.records !== open.length) continue;

    for (const { put, delete: deleted } of open) {
      for (const object of put) objects.put(object);
      for (const [kind, key] of deleted) objects.take(kind, key);
    }
    [stamp, open, bytes] = [record.commit, [], offset];
    snapshotBytes ||= offset;
    batches++;
  }
  if (!stamp) throw new UnusableState("is damaged: its snapshot is incomplete");
  const { ino: inode, size } = file.statSync();
  const extent = { inode, batches, snapshotBytes, bytes };
  return { objects: objects.toArray(), stamp, extent, isTorn: size > bytes };
}

/** Leaves the file's position at the line after the header. */
function readHeader(file: Deno.FsFile): Uint8Array {
  const start = new Uint8Array(MAX_HEADER_BYTES);
  file.readSync(start);
  const header = start.subarray(0, Math.max(0, start.indexOf(NEWLINE)));
  const version = decodeVersion(header);
  if (version === undefined) throw new UnusableState("is damaged: it has no header");
  if (version > VERSION) {
    throw new UnusableState(`has format ${version}, and this edgeproxy reads up to ${VERSION}`);
  }
  file.seekSync(header.length + 1, Deno.SeekMode.Start);
  return header;
}

/** Yields only lines that end in a newline. Each is valid only until the next is requested. */
function* readLines(file: Deno.FsFile): Generator<Uint8Array, undefined> {
  let buffer = new Uint8Array(BUFFER_BYTES);
  let buffered = 0;
  for (let count; (count = file.readSync(buffer.subarray(buffered)));) {
    let rest = buffer.subarray(0, buffered + count);
    for (let end; (end = rest.indexOf(NEWLINE)) >= 0; rest = rest.subarray(end + 1)) {
      yield rest.subarray(0, end);
    }
    if (rest.length < buffer.length) {
      buffer.set(rest);
      buffered = rest.length;
      continue;
    }
    // Measure a long line before buffering it, so that one with no end takes no memory.
    const start = file.seekSync(-buffer.length, Deno.SeekMode.Current);
    const length = lineLength(file, buffer);
    if (length === undefined) return;
    if (length > MAX_LINE_BYTES) throw new UnusableState("is damaged: a line is over 64 MiB");
    file.seekSync(start, Deno.SeekMode.Start);
    [buffer, buffered] = [new Uint8Array(length + 1), 0];
  }
}

/** Returns the distance to the next newline, if there is one. */
function lineLength(file: Deno.FsFile, scratch: Uint8Array): number | undefined {
  for (let length = 0, count; (count = file.readSync(scratch)); length += count) {
    const end = scratch.subarray(0, count).indexOf(NEWLINE);
    if (end >= 0) return length + end;
  }
}
