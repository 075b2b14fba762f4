/** Encodes set elements from their JSON, and decodes them into nft's text syntax. */
import { addressBytes, ipv4Number } from "../../model/mod.ts";
import { type MessageBuilder, swapBytes } from "../../netlink/builder.ts";
import {
  attributeList,
  type Attributes,
  attributes,
  networkNumber,
  text,
} from "../../netlink/message.ts";
import type { Constant, ElementItem, ElementKey } from "../json.ts";
import { ElementAttr, ElementsAttr } from "./constants.ts";
import {
  DataAttr,
  readData,
  type VerdictData,
  verdictData,
  verdictText,
  writeData,
} from "./data.ts";
import { type Datatype, DATATYPES, readFields } from "./datatypes.ts";
import type { SetLayout } from "./sets.ts";

export interface KernelElement {
  readonly key: string;
  readonly value?: string;
  readonly packets?: number;
}

/** The catch-all element has no key, and matches when no other element does. */
export const CATCH_ALL = "*";
const COUNTER_PACKETS = 2;

/**
 * Whether `writeElement` can encode a key of this type. An element's JSON has no types, so a number
 * is taken for a port or an EtherType in the last field, and for a protocol in any other.
 */
export function canWriteKey(fields: readonly Datatype[]): boolean {
  const { ipv4_addr, ipv6_addr, inet_proto, inet_service, ether_type } = DATATYPES;
  const typesAt = (
    i: number,
  ): Datatype[] => [
    ipv4_addr,
    ipv6_addr,
    ...i === fields.length - 1 ? [inet_service, ether_type] : [inet_proto],
  ];
  return fields.length > 0 && fields.every((each, i) => typesAt(i).includes(each));
}

export function writeElement(out: MessageBuilder, item: ElementItem): void {
  if (Array.isArray(item)) {
    const [key, value] = item;
    writeConstant(out, ElementAttr.KEY, key);
    if (typeof value === "object") writeData(out, ElementAttr.DATA, verdictData(value));
    else writeConstant(out, ElementAttr.DATA, value);
  } else if (typeof item === "object" && "elem" in item) {
    writeConstant(out, ElementAttr.KEY, item.elem.val);
    out.number(ElementAttr.TIMEOUT, item.elem.timeout * 1000, 8);
  } else writeConstant(out, ElementAttr.KEY, item);
}

/** Writes an element of an anonymous map. Its key is in host order, as `numgen` produces it. */
export function writeInlineElement(out: MessageBuilder, index: number, address: string): void {
  const key = out.beginNest(ElementAttr.KEY);
  out.number(DataAttr.VALUE, swapBytes(index));
  out.end(key);
  writeConstant(out, ElementAttr.DATA, address);
}

function writeConstant(out: MessageBuilder, type: number, constant: ElementKey): void {
  const nest = out.beginNest(type);
  const value = out.begin(DataAttr.VALUE);
  if (typeof constant !== "object") writeField(out, constant, 16, 2);
  else {
    const fields = constant.concat;
    for (let i = 0; i < fields.length; i++) {
      writeField(out, fields[i], i === fields.length - 1 ? 16 : 8, 4);
    }
  }
  out.end(value);
  out.end(nest);
}

/** A number is `bits` wide, and occupies `bytes` including any padding in a concatenation. */
function writeField(out: MessageBuilder, field: Constant, bits: number, bytes: number): void {
  if (typeof field === "number") return out.word(field << 32 - bits, bytes);
  if (!field.includes(":")) return out.word(ipv4Number(field));
  const address = new DataView(Uint8Array.from(addressBytes(field)).buffer);
  for (let at = 0; at < address.byteLength; at += 4) out.word(address.getUint32(at));
}

export function readElements(message: Attributes, set: SetLayout): KernelElement[] {
  return attributeList(message[ElementsAttr.LIST]).map((each) =>
    readElement(attributes(each), set)
  );
}

export function readElement(element: Attributes, set: SetLayout): KernelElement {
  const [, key] = attributes(element[ElementAttr.KEY]);
  const [, value, verdict] = attributes(element[ElementAttr.DATA]);
  const [, name, state] = attributes(element[ElementAttr.EXPRESSION]);
  return {
    key: key ? readFields(set.key, key) : CATCH_ALL,
    value: verdict
      ? verdictText(readData(element[ElementAttr.DATA]) as VerdictData)
      : value && readFields(set.value ?? [], value),
    packets: text(name) === "counter"
      ? networkNumber(attributes(state)[COUNTER_PACKETS])
      : undefined,
  };
}
