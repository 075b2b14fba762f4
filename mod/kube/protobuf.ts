/**
 * Decodes chosen fields of the API server's protobuf into the shape that its JSON has. Most of an
 * API object is `managedFields`, which this skips and a generated decoder would build in full.
 */

const VARINT = 0;
const FIXED_64 = 1;
export const DELIMITED = 2;
const FIXED_32 = 5;
/** A tag has one of these bits set unless its wire type is VARINT or DELIMITED. */
const NO_NUMBER_BITS = 5;
const MAX_SHORT_STRING = 64;
const RECENT_WORDS = 2048;
/**
 * A scratch array for each length. On short strings a TextDecoder or a view is several times
 * slower.
 */
const CODES = Array.from(
  { length: MAX_SHORT_STRING + 1 },
  (_, n) => Array.from({ length: n }, () => 0),
);

/**
 * A `word` is a string that often repeats, such as a node's name, and is interned to save memory.
 * `bytes` is a view of the input, `time` is a `meta.v1.Time`, and `map` maps strings to strings.
 */
export type FieldType =
  | "string"
  | "word"
  | "bytes"
  | "integer"
  | "boolean"
  | "time"
  | "map"
  | Message;

export interface Field {
  readonly name: string;
  readonly type: FieldType;
  readonly repeated: boolean;
}

/** A message's fields, indexed by field number. */
export type Message = readonly (Field | undefined)[];

type Decoded = Record<string, unknown>;

export function message(
  fields: Record<number, readonly [string, FieldType, "repeated"?]>,
): Message {
  const byNumber: (Field | undefined)[] = [];
  for (const [number, [name, type, repeated]] of Object.entries(fields)) {
    byNumber[Number(number)] = { name, type, repeated: repeated !== undefined };
  }
  return Array.from(byNumber);
}

const TIME = message({ 1: ["seconds", "integer"] });
const MAP_ENTRY = message({ 1: ["key", "word"], 2: ["value", "string"] });
const NO_BYTES = new Uint8Array();
const recentWords: string[] = Array.from({ length: RECENT_WORDS }, () => "");
const utf8 = new TextDecoder();

export const PROTOBUF = "application/vnd.kubernetes.protobuf";
export const ACCEPT_PROTOBUF = `${PROTOBUF}, application/json`;
/** The API server wraps each object in an envelope, which this many bytes precede. */
export const MAGIC_BYTES = "k8s\0".length;

export const STATUS = message({
  3: ["message", "string"],
  5: ["details", message({ 5: ["retryAfterSeconds", "integer"] })],
  6: ["code", "integer"],
});

export const STATUS_ENVELOPE = message({ 2: ["status", STATUS] });

export const LIST_METADATA = message({
  2: ["resourceVersion", "string"],
  3: ["continue", "string"],
});

/** Reading past the end of a message throws a RangeError. */
export class Reader {
  bytes: Uint8Array = NO_BYTES;
  offset = 0;

  /** The result is exact up to 2^53. If the bytes run out, `offset` is left beyond their end. */
  varint(): number {
    let byte = this.bytes[this.offset++];
    if (byte < 0x80) return byte;
    let value = byte & 0x7f;
    for (let scale = 0x80; byte >= 0x80; scale *= 0x80) {
      byte = this.bytes[this.offset++];
      value += (byte & 0x7f) * scale;
    }
    return value;
  }

  /** Decodes the message that runs from `offset` to the end of `bytes`. */
  whole(bytes: Uint8Array, fields: Message, offset = 0): Decoded {
    this.bytes = bytes;
    this.offset = offset;
    const decoded = this.message(fields, bytes.length);
    this.bytes = NO_BYTES;
    return decoded;
  }

  /** Decodes the message that runs from `offset` to `end`. */
  message(fields: Message, end: number): Decoded {
    const { bytes } = this;
    const decoded: Decoded = {};
    for (let at = this.offset; at < end;) {
      let tag = bytes[at];
      let number = bytes[at + 1];
      // This fast path matters: nearly every tag and length is one byte, and a list spends most of
      // its time here.
      if ((tag | number) < 0x80 && (tag & NO_NUMBER_BITS) === 0) at += 2;
      else {
        this.offset = at;
        tag = this.varint();
        number = (tag & NO_NUMBER_BITS) === 0 ? this.varint() : 0;
        at = this.offset + fixedSize(tag & 7);
      }
      const start = at;
      if ((tag & 7) === DELIMITED) at += number;
      if (!(at <= end)) throw new RangeError("a field runs past the end of its message");
      const field = tag >>> 3 < fields.length ? fields[tag >>> 3] : undefined;
      if (field === undefined) continue;
      this.offset = start;
      const value = this.#value(field.type, number, at);
      if (field.type === "map") addEntry(decoded[field.name] ??= {}, value as Decoded);
      else if (!field.repeated) decoded[field.name] = value;
      else if (decoded[field.name] === undefined) decoded[field.name] = [value];
      else (decoded[field.name] as unknown[]).push(value);
    }
    return decoded;
  }

  #value(type: FieldType, number: number, end: number): unknown {
    if (typeof type !== "string") return this.message(type, end);
    switch (type) {
      case "string":
        return this.#string(end);
      case "word":
        return this.#word(end);
      case "boolean":
        return number !== 0;
      case "integer":
        return number;
      case "map":
        return this.message(MAP_ENTRY, end);
      case "bytes":
        return this.bytes.subarray(this.offset, end);
      case "time": {
        const { seconds } = this.message(TIME, end);
        return seconds ? new Date(Number(seconds) * 1000) : undefined;
      }
    }
  }

  #string(end: number): string {
    const { bytes, offset } = this;
    if (end - offset > MAX_SHORT_STRING) return utf8.decode(bytes.subarray(offset, end));
    const codes = CODES[end - offset];
    let bits = 0;
    for (let i = 0; i < codes.length; i++) bits |= codes[i] = bytes[offset + i];
    return bits < 0x80
      ? String.fromCharCode.apply(null, codes)
      : utf8.decode(bytes.subarray(offset, end));
  }

  #word(end: number): string {
    const { bytes, offset } = this;
    let hash = 0;
    for (let i = offset; i < end; i++) hash = hash * 31 + bytes[i] & 0xfffff;
    const known = recentWords[hash % RECENT_WORDS];
    let same = known.length === end - offset;
    for (let i = offset; same && i < end; i++) {
      same = known.charCodeAt(i - offset) === bytes[i] && bytes[i] < 0x80;
    }
    if (same) return known;
    const word = this.#string(end);
    if (word.length <= MAX_SHORT_STRING) recentWords[hash % RECENT_WORDS] = word;
    return word;
  }
}

function addEntry(map: unknown, { key = "", value = "" }: Decoded): void {
  (map as Decoded)[key as string] = value;
}

function fixedSize(wireType: number): number {
  if (wireType === VARINT || wireType === DELIMITED) return 0;
  if (wireType === FIXED_64) return 8;
  if (wireType === FIXED_32) return 4;
  throw new RangeError(`a field has the unknown wire type ${wireType}`);
}
