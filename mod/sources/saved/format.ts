/**
 * The state file: a header line, then batches of records, one record a line. The first batch is
 * the snapshot and the others are the journal. docs/offline.md describes it for other readers.
 */
import type { ClusterObject, Kind } from "../../../rules/model.ts";
import type { Moment } from "./clock.ts";
import { crc32 } from "./crc32.ts";

export const MAGIC = "edgeproxy-state";
export const VERSION = 1;
export const NEWLINE = 0x0a;
const CHECKSUM_DIGITS = 8;

export interface Identity {
  readonly node: string;
  /** Words. Two clusters are the same if they share one, as they do while a CA is rotated. */
  readonly cluster?: string;
}

/** Whose state it is, and when the source last confirmed it. */
export interface Stamp extends Identity, Moment {}

export interface StateRecord {
  readonly batch: number;
  readonly put: readonly ClusterObject[];
  readonly delete: readonly (readonly [kind: Kind, key: string])[];
  /** Ends a batch, of which nothing counts before this. */
  readonly commit?: Stamp & { readonly records: number };
}

const encoder = new TextEncoder();
const decoder = new TextDecoder();

export function encodeHeader(): Uint8Array {
  return encoder.encode(`${MAGIC} ${VERSION}\n`);
}

export function decodeVersion(line: Uint8Array): number | undefined {
  const [magic, version] = decoder.decode(line.subarray(0, 64)).split(" ");
  return magic === MAGIC && /^[1-9]\d*$/.test(version) ? Number(version) : undefined;
}

export function encodeRecord(record: StateRecord): Uint8Array {
  const line = encoder.encode(`${" ".repeat(CHECKSUM_DIGITS)} ${JSON.stringify(record)}\n`);
  encoder.encodeInto(checksum(line.subarray(CHECKSUM_DIGITS + 1, -1)), line);
  return line;
}

/** The JSON of a line without its end, or undefined if it fails its checksum. */
export function decodeRecord(line: Uint8Array): unknown {
  const json = line.subarray(CHECKSUM_DIGITS + 1);
  if (decoder.decode(line.subarray(0, CHECKSUM_DIGITS + 1)) !== `${checksum(json)} `) return;
  try {
    return JSON.parse(decoder.decode(json));
  } catch {
    return undefined;
  }
}

function checksum(bytes: Uint8Array): string {
  return crc32(bytes).toString(16).padStart(CHECKSUM_DIGITS, "0");
}
