/** Reads a state file, a piece at a time, up to its last whole batch. */
import type { ClusterObject } from "../../rules/model/mod.ts";
import type { Stamp, StateRecord } from "./format.ts";
import { decodeRecord, decodeVersion, NEWLINE, VERSION } from "./format.ts";
import { ObjectIndex } from "./object_index.ts";
import { isRecord } from "./validate.ts";

const BUFFER_BYTES = 256 * 1024;
const MAX_LINE_BYTES = 64 * 1024 * 1024;

/** The message says why, and follows "it". */
export class UnusableState extends Error {}

/** Where a state file's whole batches end, and so where the next one goes. */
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
  /** It ends in part of a batch, as after a power cut. */
  readonly isTorn: boolean;
}

export function replay(file: Deno.FsFile): Replayed {
  const lines = readLines(file);
  const header = lines.next().value ?? new Uint8Array();
  checkVersion(header);

  const objects = new ObjectIndex<ClusterObject>();
  let stamp: Stamp | undefined;
  let open: StateRecord[] = [];
  let offset = header.length + 1, batches = 0, snapshotBytes = 0, bytes = 0;
  let isBroken = false;
  for (const line of lines) {
    offset += line.length + 1;
    const record = decodeRecord(line);
    if (record === undefined) {
      isBroken = true;
      continue;
    }
    if (!isRecord(record)) throw new UnusableState("is damaged: it holds an invalid value");
    // A batch is begun only once the one before is on the disk, so only the last can be torn.
    if (record.batch !== batches) throw new UnusableState("is damaged: a record is lost");
    open.push(record);
    if (isBroken || record.commit?.records !== open.length) continue;

    for (const { put, delete: deleted } of open) {
      for (const object of put) objects.put(object);
      for (const [kind, key] of deleted) objects.take(kind, key);
    }
    [stamp, open, bytes] = [record.commit, [], offset];
    snapshotBytes ||= offset;
    batches++;
  }
  if (!stamp) throw new UnusableState("is damaged: its snapshot is not whole");
  const { ino: inode, size } = file.statSync();
  const extent = { inode, batches, snapshotBytes, bytes };
  return { objects: objects.toArray(), stamp, extent, isTorn: size > bytes };
}

function checkVersion(header: Uint8Array): void {
  const version = decodeVersion(header);
  if (version === undefined) throw new UnusableState("is damaged: it has no header");
  if (version > VERSION) {
    throw new UnusableState(`has format ${version}, and this edgeproxy reads up to ${VERSION}`);
  }
}

/** Only lines that have their end. Each is valid until the next is asked for. */
function* readLines(file: Deno.FsFile): Generator<Uint8Array, undefined> {
  let buffer = new Uint8Array(BUFFER_BYTES);
  let held = 0;
  for (let count; (count = file.readSync(buffer.subarray(held)));) {
    let rest = buffer.subarray(0, held + count);
    for (let end; (end = rest.indexOf(NEWLINE)) >= 0; rest = rest.subarray(end + 1)) {
      yield rest.subarray(0, end);
    }
    if (rest.length >= MAX_LINE_BYTES) throw new UnusableState("is damaged: a line has no end");
    if (rest.length === buffer.length) buffer = new Uint8Array(buffer.length * 2);
    buffer.set(rest);
    held = rest.length;
  }
}
