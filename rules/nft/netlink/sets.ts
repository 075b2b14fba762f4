/** Encodes and decodes the attributes that declare a set or a map. */
import type { MessageBuilder } from "../../netlink/builder.ts";
import {
  type Attributes,
  attributes,
  hostUint32Bytes,
  networkNumber,
  text,
} from "../../netlink/message.ts";
import type { SetProperties } from "../json.ts";
import { SetAttr, SetFlag } from "./constants.ts";
import { type Datatype, DATATYPES, fieldsOf, lengthOf, typeNumber } from "./datatypes.ts";
import { writeExpression } from "./expressions.ts";
import { note } from "./userdata.ts";

// These number the notes that nft keeps in a set's user data. They are from libnftnl's udata.h,
// and from nftables' datatype.h and expression.h.
const Note = { KEY_BYTE_ORDER: 0, DATA_BYTE_ORDER: 1, KEY_TYPEOF: 3, DATA_IS_INTERVAL: 6 };
const TypeofNote = { KIND: 0, DATA: 1 };
const ByteOrder = { NONE: 0, HOST: 1, NETWORK: 2 };
const CONCATENATION = 13;
const DESCRIPTION_SIZE = 1;

export interface SetLayout {
  readonly flags: number;
  readonly key: readonly Datatype[];
  /** The type of a map's values. It is absent for a set. */
  readonly value?: readonly Datatype[];
  readonly size?: number;
  readonly gcSeconds?: number;
  readonly counted?: boolean;
}

export type NamedLayout = SetLayout & { readonly name: string };

/** An anonymous set is part of one rule, and is deleted with it. */
export function isAnonymous({ flags }: SetLayout): boolean {
  return (flags & SetFlag.ANONYMOUS) !== 0;
}

/** `isUpdated` means that a rule adds to the set, which only some kernel set types allow. */
export function layoutOf(set: SetProperties, isUpdated: boolean): SetLayout {
  return {
    flags: (set.map ? SetFlag.MAP : 0) | (set.flags ? SetFlag.TIMEOUT : 0) |
      (isUpdated ? SetFlag.EVAL : 0),
    key: [set.type].flat().map((name) => DATATYPES[name]),
    value: set.map && [DATATYPES[set.map]],
    size: set.size,
    gcSeconds: set["gc-interval"],
    counted: set.stmt !== undefined,
  };
}

/** The layout of the anonymous map in `numgen random mod 3 map { 0 : 10.244.0.2, … }`. */
export function inlineLayout(value: Datatype, size: number): SetLayout {
  const flags = SetFlag.ANONYMOUS | SetFlag.CONSTANT | SetFlag.MAP;
  return { flags, key: [DATATYPES.integer], value: [value], size };
}

/** Later messages in the batch can refer to the set by `id`. */
export function writeLayout(out: MessageBuilder, set: SetLayout, id: number): void {
  out.number(SetAttr.FLAGS, set.flags);
  out.number(SetAttr.KEY_TYPE, typeNumber(set.key));
  out.number(SetAttr.KEY_LENGTH, lengthOf(set.key));
  if (set.value) {
    out.number(SetAttr.DATA_TYPE, typeNumber(set.value));
    out.number(SetAttr.DATA_LENGTH, lengthOf(set.value));
  }
  out.number(SetAttr.ID, id);
  if (set.size) {
    const description = out.beginNest(SetAttr.DESCRIPTION);
    out.number(DESCRIPTION_SIZE, set.size);
    out.end(description);
  }
  if (set.gcSeconds) out.number(SetAttr.GC_INTERVAL, set.gcSeconds * 1000);
  out.raw(SetAttr.USERDATA, notesFor(set));
  if (set.counted) writeExpression(out, SetAttr.EXPRESSION, { name: "counter" });
}

export function readLayout(set: Attributes): NamedLayout {
  const flags = networkNumber(set[SetAttr.FLAGS]);
  return {
    name: text(set[SetAttr.NAME]),
    flags,
    key: fieldsOf(networkNumber(set[SetAttr.KEY_TYPE])),
    value: flags & SetFlag.MAP ? fieldsOf(networkNumber(set[SetAttr.DATA_TYPE])) : undefined,
    size: networkNumber(attributes(set[SetAttr.DESCRIPTION])[DESCRIPTION_SIZE]),
  };
}

/**
 * Returns the user data that nft needs to list the set, as 1.0.6 writes it. From 1.1.2 nft adds a
 * "typeof" note for plain types too, which crashes every nft up to 1.1.1 on the same host.
 */
function notesFor({ key, value }: SetLayout): number[] {
  const numberNote = (type: number, number: number): number[] =>
    note(type, hostUint32Bytes(number));
  const concatenation = [
    ...numberNote(TypeofNote.KIND, CONCATENATION),
    ...note(TypeofNote.DATA, []),
  ];
  return [
    ...numberNote(Note.KEY_BYTE_ORDER, byteOrderOf(key)),
    ...value ? numberNote(Note.DATA_BYTE_ORDER, byteOrderOf(value)) : [],
    ...key.length > 1 ? note(Note.KEY_TYPEOF, concatenation) : [],
    ...value ? numberNote(Note.DATA_IS_INTERVAL, 0) : [],
  ];
}

function byteOrderOf([first, ...others]: readonly Datatype[]): number {
  if (others.length || first === DATATYPES.verdict) return ByteOrder.NONE;
  return first === DATATYPES.integer ? ByteOrder.HOST : ByteOrder.NETWORK;
}
