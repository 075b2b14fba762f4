/** Encodes and decodes the kernel's expressions, which are the instructions that make up a rule. */
import type { MessageBuilder } from "../../netlink/builder.ts";
import { attributeList, attributes, networkNumber, text } from "../../netlink/message.ts";
import { type Data, readData, writeData } from "./data.ts";

/** The attributes of the expressions that edgeproxy writes, from linux/netfilter/nf_tables.h. */
const ATTRIBUTES = {
  bitwise: { sreg: 1, dreg: 2, length: 3, mask: 4, xor: 5, op: 6 },
  byteorder: { sreg: 1, dreg: 2, op: 3, length: 4, size: 5 },
  cmp: { sreg: 1, op: 2, data: 3 },
  counter: { bytes: 1, packets: 2 },
  ct: { dreg: 1, key: 2, direction: 3, sreg: 4 },
  dup: { addressReg: 1, deviceReg: 2 },
  dynset: { set: 1, op: 3, sreg: 4, timeout: 6, inner: 7 },
  fib: { dreg: 1, result: 2, flags: 3 },
  fwd: { deviceReg: 1 },
  immediate: { dreg: 1, data: 2 },
  limit: { rate: 1, seconds: 2, burst: 3, type: 4, flags: 5 },
  log: { group: 1 },
  lookup: { set: 1, sreg: 2, dreg: 3, setId: 4, flags: 5 },
  masq: { flags: 1 },
  meta: { dreg: 1, key: 2, sreg: 3 },
  nat: { type: 1, family: 2, addressReg: 3, portReg: 5, flags: 7 },
  numgen: { dreg: 1, modulus: 2, type: 3, offset: 4 },
  payload: {
    dreg: 1,
    base: 2,
    offset: 3,
    length: 4,
    sreg: 5,
    checksumType: 6,
    checksumOffset: 7,
    checksumFlags: 8,
  },
  reject: { type: 1, icmpCode: 2 },
} as const;

/** The encoding or width of each attribute that is not a 4-byte number. */
const KINDS = {
  set: "text",
  data: "data",
  mask: "data",
  xor: "data",
  direction: 1,
  inner: "expression",
  icmpCode: 1,
  group: 2,
  rate: 8,
  seconds: 8,
  timeout: 8,
  bytes: 8,
  packets: 8,
} as const;

type Name = keyof typeof ATTRIBUTES;
type Value<Attribute> = Attribute extends "set" ? string
  : Attribute extends "data" | "mask" | "xor" ? Data
  : Attribute extends "inner" ? Expression
  : number;

export type Expression = {
  [N in Name]:
    & { readonly name: N }
    & { readonly [A in keyof typeof ATTRIBUTES[N]]?: Value<A> }
    & {
      /** In place of `set`: the values of an anonymous map, whose keys count up from 0. */
      readonly inline?: N extends "lookup" ? readonly string[] : never;
    };
}[Name];

/** An expression that edgeproxy does not write, from another program or a newer kernel. */
export interface OtherExpression {
  readonly name: "other";
  readonly kernelName: string;
  readonly attributes: Uint8Array;
}

export interface KernelRule {
  readonly comment: string;
  readonly expressions: readonly (Expression | OtherExpression)[];
}

type Fields = Record<string, unknown>;
type Layout = readonly {
  key: string;
  type: number;
  kind: "text" | "data" | "expression" | 1 | 2 | 4 | 8;
}[];

const LAYOUTS = new Map(
  Object.entries(ATTRIBUTES).map(([name, types]): [string, Layout] => [
    name,
    Object.entries(types).map(([key, type]) => (
      { key, type, kind: KINDS[key as keyof typeof KINDS] ?? 4 }
    )),
  ]),
);
const READERS = { text, data: readData, expression: readExpression };
const ExpressionAttr = { NAME: 1, DATA: 2 };

export function writeExpression(out: MessageBuilder, type: number, expression: Expression): void {
  const whole = out.beginNest(type);
  out.text(ExpressionAttr.NAME, expression.name);
  const nest = out.beginNest(ExpressionAttr.DATA);
  for (const { key, type, kind } of LAYOUTS.get(expression.name)!) {
    const value = (expression as Fields)[key];
    if (value === undefined) continue;
    if (kind === "text") out.text(type, value as string);
    else if (kind === "data") writeData(out, type, value as Data);
    else if (kind === "expression") writeExpression(out, type, value as Expression);
    else out.number(type, value as number, kind);
  }
  out.end(nest);
  out.end(whole);
}

/** Attributes that the table above does not name are skipped. */
export function readExpressions(list: Uint8Array | undefined): (Expression | OtherExpression)[] {
  return attributeList(list).map(readExpression);
}

function readExpression(bytes: Uint8Array): Expression | OtherExpression {
  const [, nameBytes, data = new Uint8Array()] = attributes(bytes);
  const [name, values] = [text(nameBytes), attributes(data)];
  const layout = LAYOUTS.get(name);
  if (!layout) return { name: "other", kernelName: name, attributes: data.slice() };
  const expression: Fields = { name };
  for (const { key, type, kind } of layout) {
    const read = typeof kind === "number" ? networkNumber : READERS[kind];
    if (values[type]) expression[key] = read(values[type]);
  }
  return expression as Expression;
}

/** The kernel adds these flags to a `nat` that has an address and a port. */
const IMPLIED_NAT_FLAGS = 1 | 2;

/**
 * Returns a text that is equal for two rules that do the same. The bytes cannot be compared: the
 * kernel returns a rule with its defaults filled in, and without attributes that it did not use.
 */
export function bytecodeText(expressions: KernelRule["expressions"]): string {
  return JSON.stringify(expressions.map((each) => {
    if (each.name === "other") return each.kernelName;
    const fields: Fields = each.name === "nat"
      ? { ...each, flags: (each.flags ?? 0) & ~IMPLIED_NAT_FLAGS }
      : each;
    return [each.name, each.inline, ...LAYOUTS.get(each.name)!.map(({ key }) => fields[key] ?? 0)];
  }));
}
