/**
 * The state file: a header line, then batches of records, one record a line. The first batch is
 * the snapshot and the others are the journal. docs/reference/state.md describes it for other readers.
 */
// Importing node:zlib for its own would take longer than loading the state.
import crc32 from "crc-32";
import type { ClusterObject, Kind } from "../../rules/model/mod.ts";
import { attempt } from "../async/mod.ts";
import type { Moment } from "./clock.ts";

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

/** Reuses one buffer: those of a whole snapshot would pile up until the next collection. */
export class RecordEncoder {
  #buffer = new Uint8Array();

  /** The line is valid until the next call. */
  encode(record: StateRecord): Uint8Array {
    const json = JSON.stringify(record);
    const start = CHECKSUM_DIGITS + 1;
    const mostBytes = start + json.length * 3 + 1;
    if (this.#buffer.length < mostBytes) this.#buffer = new Uint8Array(mostBytes * 2);
    const end = start + encoder.encodeInto(json, this.#buffer.subarray(start)).written;
    encoder.encodeInto(`${checksum(this.#buffer.subarray(start, end))} `, this.#buffer);
    this.#buffer[end] = NEWLINE;
    return this.#buffer.subarray(0, end + 1);
  }
}

/** The JSON of a line without its end, or undefined if it fails its checksum. */
export function decodeRecord(line: Uint8Array): unknown {
  const json = line.subarray(CHECKSUM_DIGITS + 1);
  if (decoder.decode(line.subarray(0, CHECKSUM_DIGITS + 1)) !== `${checksum(json)} `) return;
  return attempt(() => JSON.parse(decoder.decode(json)));
}

function checksum(bytes: Uint8Array): string {
  return (crc32.buf(bytes) >>> 0).toString(16).padStart(CHECKSUM_DIGITS, "0");
}
