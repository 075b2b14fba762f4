/**
 * The state file's format: a header line, and then batches of records, one record to a line. The
 * first batch is the snapshot, and the others are the journal. See docs/reference/state.md.
 */
// node:zlib has a CRC-32 too, but importing it would take longer than loading the state.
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
  /**
   * Words, such as one for each CA. Two clusters that share a word are the same, which keeps the
   * identity through a rotation of the CA.
   */
  readonly cluster?: string;
}

/** The node and cluster that the state belongs to, and when the source last confirmed it. */
export interface Stamp extends Identity, Moment {}

export interface StateRecord {
  readonly batch: number;
  readonly put: readonly ClusterObject[];
  readonly delete: readonly (readonly [kind: Kind, key: string])[];
  /** Marks the last record of a batch. A batch without it is discarded. */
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

/** Reuses one buffer. A buffer for each record of a snapshot would pile up until the next GC. */
export class RecordEncoder {
  #buffer = new Uint8Array();

  /** The returned line is valid only until the next call. */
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

/** Parses a line that has no newline. Returns undefined if its checksum or its JSON is wrong. */
export function decodeRecord(line: Uint8Array): unknown {
  const json = line.subarray(CHECKSUM_DIGITS + 1);
  if (decoder.decode(line.subarray(0, CHECKSUM_DIGITS + 1)) !== `${checksum(json)} `) return;
  return attempt(() => JSON.parse(decoder.decode(json)));
}

function checksum(bytes: Uint8Array): string {
  return (crc32.buf(bytes) >>> 0).toString(16).padStart(CHECKSUM_DIGITS, "0");
}
