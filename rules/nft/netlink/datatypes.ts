/** nft's types of keys and values. The kernel only stores their numbers, which nft reads back. */
import { addressFromBytes } from "../../model/mod.ts";
import { hostUint32, networkNumber, padded, text } from "../../netlink/message.ts";
import { FIELD_SEPARATOR } from "../../select/mod.ts";
import { PROTOCOL_NUMBERS } from "../json.ts";

export interface Datatype {
  readonly name: string;
  readonly number: number;
  /** The length in bytes, or zero if the type has no fixed length. */
  readonly length: number;
  /** Formats a value as nft does, which is also the form that `rules/` uses. */
  read(bytes: Uint8Array): string;
}

const PROTOCOLS = new Map<number, string>(
  Object.entries(PROTOCOL_NUMBERS).map(([name, number]) => [number, name]),
);
const decimal = (bytes: Uint8Array): string => String(networkNumber(bytes));
const hex = (bytes: Uint8Array): string => `0x${bytes.toHex()}`;

/** From nftables' datatype.h. */
export const DATATYPES = named({
  integer: [4, 4, (bytes) => String(hostUint32(bytes))],
  ipv4_addr: [7, 4, addressFromBytes],
  ipv6_addr: [8, 16, addressFromBytes],
  ether_type: [10, 2, decimal],
  inet_proto: [12, 1, ([number]) => PROTOCOLS.get(number) ?? String(number)],
  inet_service: [13, 2, decimal],
  mark: [19, 4, (bytes) => `0x${hostUint32(bytes).toString(16).padStart(8, "0")}`],
  ifname: [41, 16, (bytes) => JSON.stringify(text(bytes).replace(/\0.*/s, ""))],
  verdict: [0xffffff00, 0, hex],
});
export const OTHER_TYPE: Datatype = { name: "other", number: 0, length: 0, read: hex };

const BY_NUMBER = new Map(Object.values(DATATYPES).map((each) => [each.number, each]));
/** A concatenation's type number packs the numbers of its fields, with this many bits each. */
const TYPE_BITS = 6;

function named<Name extends string>(
  rows: Record<Name, [number: number, length: number, read: Datatype["read"]]>,
): Record<Name, Datatype> {
  const entries = Object.entries<typeof rows[Name]>(rows);
  return Object.fromEntries(
    entries.map(([name, [number, length, read]]) => [name, { name, number, length, read }]),
  ) as Record<Name, Datatype>;
}

export function typeNumber(fields: readonly Datatype[]): number {
  return fields.reduce((number, field) => number << TYPE_BITS | field.number, 0);
}

export function fieldsOf(number: number): Datatype[] {
  if (number === DATATYPES.verdict.number) return [DATATYPES.verdict];
  const fields: Datatype[] = [];
  for (; number; number >>>= TYPE_BITS) {
    fields.unshift(BY_NUMBER.get(number & 2 ** TYPE_BITS - 1) ?? OTHER_TYPE);
  }
  return fields;
}

/** Each field of a concatenation is padded to whole registers, of 4 bytes. */
export function lengthOf(fields: readonly Datatype[]): number {
  return fields.length === 1
    ? fields[0].length
    : fields.reduce((sum, { length }) => sum + padded(length), 0);
}

/** Formats a key or value. One of an unknown type or the wrong length comes out in hexadecimal. */
export function readFields(fields: readonly Datatype[], bytes: Uint8Array): string {
  if (bytes.length !== lengthOf(fields) || fields.includes(OTHER_TYPE)) return hex(bytes);
  let at = 0;
  return fields.map(({ length, read }) => {
    const field = read(bytes.subarray(at, at + length));
    at += padded(length);
    return field;
  }).join(FIELD_SEPARATOR);
}
