/**
 * Decodes chosen fields of a protobuf message into what its JSON would parse to. Most of an API
 * object is `managedFields`, which this steps over; a generated decoder would build all of it.
 */

const VARINT = 0;
const FIXED_64 = 1;
export const DELIMITED = 2;
const FIXED_32 = 5;
const MAX_SHORT_STRING = 64;

/** `bytes` are a view, `time` is a `meta.v1.Time`, and `map` one of strings to strings. */
export type FieldType = "string" | "bytes" | "integer" | "boolean" | "time" | "map" | Message;

export interface Field {
  readonly name: string;
  readonly type: FieldType;
  readonly repeated: boolean;
}

/** Fields by their numbers. */
export type Message = readonly (Field | undefined)[];

type Decoded = Record<string, unknown>;

export function message(fields: Record<number, [string, FieldType, "repeated"?]>): Message {
  const byNumber: (Field | undefined)[] = [];
  for (const [number, [name, type, repeated]] of Object.entries(fields)) {
    byNumber[Number(number)] = { name, type, repeated: repeated !== undefined };
  }
  return Array.from(byNumber);
}

const TIME = message({ 1: ["seconds", "integer"] });
const MAP_ENTRY = message({ 1: ["key", "string"], 2: ["value", "string"] });
const NO_BYTES = new Uint8Array();
const utf8 = new TextDecoder();

/** Reading past the end of a message throws a RangeError. */
export class Reader {
  bytes: Uint8Array = NO_BYTES;
  offset = 0;
  /** Node, port and label names repeat, and the model keeps them: let it keep one of each. */
  readonly #recent: string[] = new Array(1024).fill("");

  /** Exact up to 2^53. At the end of the bytes it stops, with `offset` beyond them. */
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

  /** The message that fills `bytes`, from `offset` on. */
  whole(bytes: Uint8Array, fields: Message, offset = 0): Decoded {
    this.bytes = bytes;
    this.offset = offset;
    const decoded = this.message(fields, bytes.length);
    this.bytes = NO_BYTES;
    return decoded;
  }

  /** The message that lies between `offset` and `end`. */
  message(fields: Message, end: number): Decoded {
    const decoded: Decoded = {};
    while (this.offset < end) {
      const tag = this.varint();
      const wireType = tag & 7;
      const field = fields[tag >>> 3];
      const number = wireType === VARINT || wireType === DELIMITED ? this.varint() : 0;
      const valueEnd = this.offset + (wireType === DELIMITED ? number : fixedSize(wireType));
      if (!(valueEnd <= end)) throw new RangeError("a field runs past the end of its message");
      if (field) this.#store(decoded, field, number, valueEnd);
      this.offset = valueEnd;
    }
    return decoded;
  }

  #store(decoded: Decoded, { name, type, repeated }: Field, number: number, end: number): void {
    if (type === "map") {
      const { key = "", value = "" } = this.message(MAP_ENTRY, end);
      ((decoded[name] ??= {}) as Decoded)[key as string] = value;
      return;
    }
    const value = type === "string"
      ? this.#string(end)
      : type === "integer"
      ? number
      : type === "boolean"
      ? number !== 0
      : type === "bytes"
      ? this.bytes.subarray(this.offset, end)
      : type === "time"
      ? this.#time(end)
      : this.message(type, end);
    if (repeated) ((decoded[name] ??= []) as unknown[]).push(value);
    else decoded[name] = value;
  }

  #time(end: number): Date | undefined {
    const { seconds } = this.message(TIME, end);
    return seconds ? new Date(Number(seconds) * 1000) : undefined;
  }

  #string(end: number): string {
    const { bytes, offset } = this;
    const length = end - offset;
    if (length > MAX_SHORT_STRING) return utf8.decode(bytes.subarray(offset, end));
    let hash = 0;
    for (let i = offset; i < end; i++) {
      if (bytes[i] >= 0x80) return utf8.decode(bytes.subarray(offset, end));
      hash = (hash * 31 + bytes[i]) & 0xfffff;
    }
    const slot = hash % this.#recent.length;
    const known = this.#recent[slot];
    let same = known.length === length;
    for (let i = 0; same && i < length; i++) same = known.charCodeAt(i) === bytes[offset + i];
    if (same) return known;
    // For a short string, a TextDecoder costs several times as much.
    const codes = bytes.subarray(offset, end);
    return this.#recent[slot] = Reflect.apply(String.fromCharCode, null, codes);
  }
}

function fixedSize(wireType: number): number {
  if (wireType === VARINT) return 0;
  if (wireType === FIXED_64) return 8;
  if (wireType === FIXED_32) return 4;
  throw new RangeError(`a field has the unknown wire type ${wireType}`);
}
