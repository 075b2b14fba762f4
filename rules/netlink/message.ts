/** Netlink's wire format. Headers are little-endian, as on both supported architectures. */
import type { Family } from "../model/mod.ts";

/** AF_INET and AF_INET6. Netfilter's NFPROTO_IPV4 and NFPROTO_IPV6 have the same values. */
export const FAMILY_NUMBERS: Record<Family, number> = { ip: 2, ip6: 10 };
export const Mode = { REPLACE: 0x100, EXCLUSIVE: 0x200, CREATE: 0x400, APPEND: 0x800 };

export const HEADER_BYTES = 16;
export const NESTED = 0x8000;
const TYPE_MASK = 0x3fff;
const encoder = new TextEncoder();
const decoder = new TextDecoder();

export interface Message {
  readonly type: number;
  readonly flags: number;
  /** A view into the socket's buffer, which the next read overwrites. */
  readonly body: Uint8Array;
}

/** The attributes' values, indexed by attribute type. */
export type Attributes = readonly (Uint8Array | undefined)[];

export function encodeMessage(
  type: number,
  flags: number,
  parts: Uint8Array[],
): Uint8Array<ArrayBuffer> {
  const bytes = joinPadded([new Uint8Array(HEADER_BYTES), ...parts]);
  const header = new DataView(bytes.buffer);
  header.setUint32(0, bytes.length, true);
  header.setUint16(4, type, true);
  header.setUint16(6, flags, true);
  return bytes;
}

export function* decodeMessages(bytes: Uint8Array): Generator<Message> {
  for (let at = 0; at + HEADER_BYTES <= bytes.length;) {
    const length = hostUint32(bytes, at);
    if (length < HEADER_BYTES) return;
    const body = bytes.subarray(at + HEADER_BYTES, at + length);
    yield { type: hostUint16(bytes, at + 4), flags: hostUint16(bytes, at + 6), body };
    at += padded(length);
  }
}

export function attribute(type: number, value: Uint8Array | string): Uint8Array<ArrayBuffer> {
  const payload = typeof value === "string" ? encoder.encode(`${value}\0`) : value;
  const length = 4 + payload.length;
  return joinPadded([Uint8Array.of(length, length >> 8, type, type >> 8), payload]);
}

export function nested(type: number, ...children: Uint8Array[]): Uint8Array<ArrayBuffer> {
  return attribute(type | NESTED, joinPadded(children));
}

export function attributes(bytes: Uint8Array | undefined, from = 0): Attributes {
  const byType: Uint8Array[] = [];
  forEachAttribute(bytes, from, (type, value) => byType[type] = value);
  return byType;
}

/** Returns the values in order, for a list whose attributes all have the same type. */
export function attributeList(bytes: Uint8Array | undefined): Uint8Array[] {
  const values: Uint8Array[] = [];
  forEachAttribute(bytes, 0, (_, value) => values.push(value));
  return values;
}

export function text(bytes: Uint8Array | undefined): string {
  return bytes ? decoder.decode(bytes.at(-1) === 0 ? bytes.subarray(0, -1) : bytes) : "";
}

/** Reads a number of any width in network order. An absent attribute reads as zero. */
export function networkNumber(bytes: Uint8Array | undefined): number {
  let number = 0;
  for (let i = 0; bytes && i < bytes.length; i++) number = number * 256 + bytes[i];
  return number;
}

export function hostUint32(bytes: Uint8Array, at = 0): number {
  return hostUint16(bytes, at) + hostUint16(bytes, at + 2) * 0x10000;
}

export function hostUint32Bytes(number: number): Uint8Array {
  return new Uint8Array(Uint32Array.of(number).buffer);
}

export function padded(length: number): number {
  return length + 3 & ~3;
}

function hostUint16(bytes: Uint8Array, at: number): number {
  return bytes[at] | bytes[at + 1] << 8;
}

function forEachAttribute(
  bytes: Uint8Array | undefined,
  from: number,
  visit: (type: number, value: Uint8Array) => void,
): void {
  for (let at = from; bytes && at + 4 <= bytes.length;) {
    const length = hostUint16(bytes, at);
    if (length < 4) return;
    visit(hostUint16(bytes, at + 2) & TYPE_MASK, bytes.subarray(at + 4, at + length));
    at += padded(length);
  }
}

function joinPadded(parts: readonly Uint8Array[]): Uint8Array<ArrayBuffer> {
  const bytes = new Uint8Array(parts.reduce((sum, part) => sum + padded(part.length), 0));
  let at = 0;
  for (const part of parts) {
    bytes.set(part, at);
    at += padded(part.length);
  }
  return bytes;
}
