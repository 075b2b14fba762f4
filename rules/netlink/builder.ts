import { NESTED, padded } from "./message.ts";

const REQUEST = 1;
const FIRST_BYTES = 1024;
/** More than is written between the starts of two attributes, texts and bytes aside. */
const MARGIN_BYTES = 128;
const encoder = new TextEncoder();

/** Writes requests into one buffer. A load has too many attributes for an array each. */
export class MessageBuilder {
  length = 0;
  #buffer = new Uint8Array(FIRST_BYTES);

  bytes(): Uint8Array<ArrayBuffer> {
    return this.#buffer.subarray(0, this.length);
  }

  /** Returns what `endMessage` takes. */
  beginMessage(type: number, flags: number, sequence: number): number {
    const start = this.#reserve(16);
    this.#putShort(start + 4, type);
    this.#putShort(start + 6, REQUEST | flags);
    this.#putWord(start + 8, sequence);
    return start;
  }

  endMessage(start: number): void {
    this.#putWord(start, this.length - start);
  }

  /** Starts an attribute, and returns what `end` takes. */
  begin(type: number): number {
    const start = this.#reserve(4);
    this.#putShort(start + 2, type);
    return start;
  }

  beginNest(type: number): number {
    return this.begin(type | NESTED);
  }

  end(start: number): void {
    this.#putShort(start, this.length - start);
    this.pad();
  }

  /** A whole attribute. */
  text(type: number, text: string): void {
    const start = this.begin(type);
    const at = this.#reserve(3 * text.length);
    this.length = at + encoder.encodeInto(text, this.#buffer.subarray(at)).written + 1;
    this.end(start);
  }

  /** A whole attribute, in network order. */
  numberAttribute(type: number, value: number, bytes: 1 | 4 | 8 = 4): void {
    const start = this.begin(type);
    if (bytes === 8) this.number(value / 2 ** 32, 4);
    this.number(value, bytes === 8 ? 4 : bytes);
    this.end(start);
  }

  /** A whole attribute. */
  bytesAttribute(type: number, bytes: readonly number[]): void {
    const start = this.begin(type);
    const at = this.#reserve(bytes.length);
    this.#buffer.set(bytes, at);
    this.end(start);
  }

  /** In network order. */
  number(value: number, bytes: 1 | 2 | 4): void {
    for (let shift = 8 * bytes - 8; shift >= 0; shift -= 8) {
      this.#buffer[this.length++] = value >> shift;
    }
  }

  pad(): void {
    this.length = padded(this.length);
  }

  #reserve(bytes: number): number {
    const start = this.length;
    this.length += bytes;
    if (this.length + MARGIN_BYTES > this.#buffer.length) {
      this.#buffer = new Uint8Array(this.#buffer.buffer.transfer(4 * this.length));
    }
    return start;
  }

  #putWord(at: number, value: number): void {
    this.#putShort(at, value);
    this.#putShort(at + 2, value >> 16);
  }

  #putShort(at: number, value: number): void {
    this.#buffer[at] = value;
    this.#buffer[at + 1] = value >> 8;
  }
}
