import { HEADER_BYTES, NESTED, padded } from "./message.ts";

const REQUEST = 1;
const FIRST_BYTES = 1024;
/** More than is written between the starts of two nests, texts and bytes aside. */
const MARGIN_BYTES = 128;
const encoder = new TextEncoder();

/**
 * Writes requests into one buffer. A load has too many attributes for an array each, and each
 * call here is made for all of them, so headers are written as whole words.
 */
export class MessageBuilder {
  /** A multiple of 4 between attributes. */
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

  /** Starts an attribute that holds others, and returns what `end` takes. */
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

  /** Into an attribute that has begun: the first `bytes` of a word in network order. */
  word(value: number, bytes = 4): void {
    this.#words[this.length >> 2] = swapBytes(value);
    this.length += bytes;
  }

  /** A whole attribute, in network order. */
  number(type: number, value: number, bytes: 1 | 4 | 8 = 4): void {
    const start = this.begin(type);
    if (bytes === 8) this.word(value / 2 ** 32);
    if (bytes === 1) this.word(value << 24, 1);
    else this.word(value);
    this.end(start);
  }

  /** A whole attribute. */
  text(type: number, text: string): void {
    const start = this.begin(type);
    const at = this.#reserve(3 * text.length);
    this.length = at + encoder.encodeInto(text, this.#bytes.subarray(at)).written + 1;
    this.end(start);
  }

  /** A whole attribute. */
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

/** Between host and network order. */
export function swapBytes(word: number): number {
  return word << 24 | (word & 0xff00) << 8 | word >> 8 & 0xff00 | word >>> 24;
}
