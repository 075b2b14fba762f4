import { HEADER_BYTES, NESTED, padded } from "./message.ts";

const REQUEST = 1;
const FIRST_BYTES = 1024;
/**
 * Spare capacity, so that `word` needs no bounds check. It exceeds the most that is written between
 * two calls of `#reserve`.
 */
const MARGIN_BYTES = 128;
const encoder = new TextEncoder();

/**
 * Writes netlink requests into one growing buffer. A full load has too many attributes to allocate
 * an array for each. These methods run for every attribute, so they write whole 32-bit words.
 */
export class MessageBuilder {
  /** The bytes written so far. Between attributes this is a multiple of 4. */
  length = 0;
  #messageStart = 0;
  #bytes = new Uint8Array(FIRST_BYTES);
  #words = new Int32Array(this.#bytes.buffer);

  bytes(): Uint8Array<ArrayBuffer> {
    this.#endMessage();
    return this.#bytes.subarray(0, this.length);
  }

  /** Starts the next message. `header` is the first word of its body, in network order. */
  message(type: number, flags: number, sequence: number, header: number): void {
    this.#endMessage();
    const start = this.#messageStart = this.#reserve(HEADER_BYTES + 4);
    this.#words[start / 4 + 1] = type | (REQUEST | flags) << 16;
    this.#words[start / 4 + 2] = sequence;
    this.#words[start / 4 + 4] = swapBytes(header);
  }

  /** Starts a nested attribute, and returns the offset to pass to `end`. */
  beginNest(type: number): number {
    return this.begin(type | NESTED);
  }

  begin(type: number): number {
    const start = this.#reserve(4);
    this.#words[start >> 2] = type << 16;
    return start;
  }

  end(start: number): void {
    this.#words[start >> 2] |= this.length - start;
    this.length = this.length + 3 & ~3;
  }

  /** Appends the first `bytes` bytes of a word, in network order, to the open attribute. */
  word(value: number, bytes = 4): void {
    this.#words[this.length >> 2] = swapBytes(value);
    this.length += bytes;
  }

  /** Writes a whole attribute whose value is a number in network order. */
  number(type: number, value: number, bytes: 1 | 2 | 4 | 8 = 4): void {
    const start = this.begin(type);
    if (bytes === 8) this.word(value / 2 ** 32);
    if (bytes < 4) this.word(value << 32 - 8 * bytes, bytes);
    else this.word(value);
    this.end(start);
  }

  /** Writes a whole attribute whose value is a NUL-terminated string. */
  text(type: number, text: string): void {
    const start = this.begin(type);
    const at = this.#reserve(3 * text.length);
    this.length = at + encoder.encodeInto(text, this.#bytes.subarray(at)).written + 1;
    this.end(start);
  }

  /** Writes a whole attribute whose value is these bytes. */
  raw(type: number, bytes: readonly number[]): void {
    const start = this.begin(type);
    const at = this.#reserve(bytes.length);
    this.#bytes.set(bytes, at);
    this.end(start);
  }

  #endMessage(): void {
    this.#words[this.#messageStart / 4] = this.length - this.#messageStart;
  }

  #reserve(bytes: number): number {
    const start = this.length;
    this.length += bytes;
    if (this.length + MARGIN_BYTES > this.#bytes.length) {
      this.#bytes = new Uint8Array(this.#bytes.buffer.transfer(4 * padded(this.length)));
      this.#words = new Int32Array(this.#bytes.buffer);
    }
    return start;
  }
}

/** Converts a 32-bit word between host and network order. */
export function swapBytes(word: number): number {
  return word << 24 | (word & 0xff00) << 8 | word >> 8 & 0xff00 | word >>> 24;
}
