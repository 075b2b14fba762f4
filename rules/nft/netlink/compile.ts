/**
 * Compiles a rule's JSON to the kernel's expressions, exactly as nft 1.0.6 does. Other programs
 * list these rules with nft, which may crash on bytecode that it would not have produced.
 */
import { addressBytes, type Family, netmaskByte } from "../../model/mod.ts";
import { FAMILY_NUMBERS, hostUint32Bytes } from "../../netlink/message.ts";
import type * as nft from "../json.ts";
import {
  Base,
  CtKey,
  CtState,
  CtStatus,
  HEADER_FIELDS,
  MetaKey,
  OPERATORS,
  VERDICT_REGISTER,
} from "./constants.ts";
import { verdictData } from "./data.ts";
import type { Expression } from "./expressions.ts";

// From linux/netfilter/nf_tables.h, nf_nat.h and rtnetlink.h.
const FibFlag = { saddr: 1, daddr: 2 };
const FIB_ADDRESS_TYPE = 3, ROUTE_TYPE_LOCAL = 2;
const Direction = { original: 0, reply: 1 };
const NUMGEN_RANDOM = 1, HOST_TO_NETWORK = 1, LOOKUP_INVERTED = 1;
const DynsetOp = { update: 1, delete: 2 };
const BITWISE_MASK_XOR = 0, LIMIT_PACKETS = 0, LIMIT_INVERTED = 1;
const DNAT = 1, NAT_HAS_PORT = 2, NAT_FULLY_RANDOM = 16;
const Reject = { ICMP_UNREACHABLE: 0, TCP_RESET: 1 };
const PORT_UNREACHABLE: Readonly<Record<Family, number>> = { ip: 3, ip6: 4 };
/** IPv6 has no header checksum, but TCP's and UDP's cover the addresses in both families. */
const CHECKSUMS = {
  ip: { checksumType: 1, checksumOffset: 10, checksumFlags: 1 },
  ip6: { checksumFlags: 1 },
};
const BASES = { ll: Base.LINK, nh: Base.NETWORK, th: Base.TRANSPORT };
const INTERFACE_NAME_BYTES = 16;
/** The register offsets, in 4-byte words, of a statement's first and second value. */
const VALUE = 0, SECOND = 4;
const sreg = register(VALUE), dreg = sreg;

export function compileRule(tableFamily: nft.TableFamily, rule: nft.Rule): Expression[] {
  // Only `dnat` and `reject` depend on the family, and no netdev rule has them.
  const family = tableFamily as Family;
  return rule.flatMap((statement) => {
    if ("match" in statement) return match(statement.match);
    if ("vmap" in statement) return vmap(statement.vmap);
    if ("mangle" in statement) return mangle(statement.mangle);
    if ("set" in statement) return update(statement.set);
    if ("dnat" in statement) return dnat(family, statement.dnat);
    if ("dup" in statement) return dup(statement.dup);
    if ("fwd" in statement) return fwd(statement.fwd.dev);
    if ("counter" in statement) return { name: "counter" };
    if ("log" in statement) return { name: "log", group: statement.log.group };
    if ("masquerade" in statement) return { name: "masq", flags: NAT_FULLY_RANDOM };
    if ("reject" in statement) return reject(family, statement.reject);
    return { name: "immediate", dreg: VERDICT_REGISTER, data: verdictData(statement) };
  });
}

/** Returns a word's register number. Like nft, it prefers a 16-byte register that starts there. */
function register(word: number): number {
  return word % 4 ? 8 + word : 1 + word / 4;
}

function match({ op, left, right }: nft.Match): Expression[] {
  if (op === "in") return hasFlag(left, right);
  if (op === "<") return isBelow(left, right);
  if (typeof right === "object") return inPrefix(op, left as nft.AddressField, right);
  if ("&" in left) return maskedIsZero(op, ...left["&"]);
  if ("numgen" in left) return [...load(left), cmp(op, hostBytes(0))];
  if ("fib" in left) return [fib(left), cmp(op, hostBytes(ROUTE_TYPE_LOCAL))];
  if (typeof right === "number") return [...load(left), cmp(op, numberBytes(left, right))];
  if ("meta" in left && left.meta.key.endsWith("name")) {
    return [...load(left), cmp(op, interfaceName(right))];
  }
  if (right === "reply") return [...load(left), cmp(op, [Direction.reply])];
  if (!right.startsWith("@")) return [...load(left), cmp(op, bytesOf(right))];
  const flags = op === "!=" ? LOOKUP_INVERTED : undefined;
  return [...load(left), { name: "lookup", set: right.slice(1), sreg, flags }];
}

/** A zone has two bytes in the host's order, a protocol has one, and the rest are big-endian. */
function numberBytes(field: nft.Comparison["left"], value: number): number[] {
  if ("ct" in field) return hostBytes(value).slice(0, 2);
  return "meta" in field && field.meta.key === "l4proto" ? [value] : [value >> 8, value & 255];
}

function bytesOf(constant: string): number[] {
  return constant.startsWith("0x")
    ? [...Uint8Array.fromHex(constant.slice(2))]
    : addressBytes(constant);
}

function maskedIsZero(
  op: "==" | "!=",
  field: nft.Meta<"mark"> | nft.RawField,
  mask: number,
): Expression[] {
  if ("meta" in field) return [...maskMark(mask, 0), cmp(op, hostBytes(0))];
  const bytes = hostBytes(mask).slice(0, field.payload.len / 8).reverse();
  const masked = { ...bitwise(bytes), op: BITWISE_MASK_XOR };
  return [...load(field), masked, cmp(op, bytes.map(() => 0))];
}

function cmp(op: typeof OPERATORS[number], data: readonly number[]): Expression {
  return { name: "cmp", sreg, op: OPERATORS.indexOf(op), data };
}

function bitwise(
  mask: readonly number[],
  xor: readonly number[] = mask.map(() => 0),
): Expression & { name: "bitwise" } {
  return { name: "bitwise", sreg, dreg, length: mask.length, mask, xor };
}

function hasFlag(
  field: nft.Ct<"state" | "status">,
  flag: "dnat" | keyof typeof CtState,
): Expression[] {
  const bit = flag === "dnat" ? CtStatus.dnat : CtState[flag];
  return [...load(field), bitwise(hostBytes(bit)), cmp("!=", hostBytes(0))];
}

/** `cmp` orders bytes as memcmp does, so the number has to be big-endian. */
function isBelow(random: nft.Random, limit: number): Expression[] {
  return [
    ...load(random),
    { name: "byteorder", sreg, dreg, op: HOST_TO_NETWORK, length: 4, size: 4 },
    cmp("<", hostBytes(limit).reverse()),
  ];
}

/** A prefix of whole bytes needs no mask: only those bytes are loaded. */
function inPrefix(op: "==" | "!=", field: nft.AddressField, { prefix }: nft.Prefix): Expression[] {
  const [bytes, bits] = [addressBytes(prefix.addr), prefix.len];
  if (bits && bits % 8 === 0) {
    return [
      { name: "payload", dreg, ...placeOf(field), length: bits / 8 },
      cmp(op, bytes.slice(0, bits / 8)),
    ];
  }
  const mask = bytes.map((_, i) => netmaskByte(bits, i));
  return [...load(field), bitwise(mask), cmp(op, bytes)];
}

/** With a wildcard only the prefix is compared. Otherwise the NUL padding is compared too. */
function interfaceName(pattern: string): number[] {
  const isWildcard = /(?<!\\)\*$/.test(pattern);
  const name = isWildcard ? pattern.slice(0, -1) : pattern.replace(/\\\*$/, "*");
  const bytes = new Uint8Array(INTERFACE_NAME_BYTES);
  const { written } = new TextEncoder().encodeInto(name, bytes);
  return [...isWildcard ? bytes.subarray(0, written) : bytes];
}

function fib({ fib: { flags: [field] } }: nft.Fib): Expression {
  return { name: "fib", dreg, result: FIB_ADDRESS_TYPE, flags: FibFlag[field] };
}

function vmap({ key, data }: nft.NamedMap): Expression[] {
  return [...load(key), { name: "lookup", set: data.slice(1), sreg, dreg: VERDICT_REGISTER }];
}

function mangle({ key, value }: nft.Mangle): Expression[] {
  if ("payload" in key) {
    const checksum = "protocol" in key.payload && CHECKSUMS[key.payload.protocol];
    return [...load(value as nft.Address), { name: "payload", sreg, ...placeOf(key), ...checksum }];
  }
  if ("ct" in key) {
    return [
      { name: "immediate", dreg, data: numberBytes(key, value as number) },
      { name: "ct", key: CtKey.zone, direction: Direction.original, sreg },
    ];
  }
  const change = value as nft.MarkChange;
  const masked = "|" in change
    ? maskMark(~change["|"][1], change["|"][1])
    : maskMark(~0, change["^"][1]);
  return [...masked, { name: "meta", key: MetaKey.mark, sreg }];
}

/** The kernel has one operation for `&`, `|` and `^`: `(mark & mask) ^ xor`. */
function maskMark(mask: number, xor: number): Expression[] {
  const masked = { ...bitwise(hostBytes(mask), hostBytes(xor)), op: BITWISE_MASK_XOR };
  return [{ name: "meta", dreg, key: MetaKey.mark }, masked];
}

function update({ op, elem, set, stmt }: nft.Update): Expression[] {
  const [key, timeout] = "elem" in elem ? [elem.elem.val, elem.elem.timeout * 1000] : [elem];
  const inner = stmt && limit(stmt[0]);
  return [...load(key), {
    name: "dynset",
    set: set.slice(1),
    op: DynsetOp[op],
    sreg,
    timeout,
    inner,
  }];
}

function limit({ limit: { rate, burst } }: nft.Limit): Expression {
  return { name: "limit", rate, seconds: 1, burst, type: LIMIT_PACKETS, flags: LIMIT_INVERTED };
}

function dnat(family: Family, { addr, port }: nft.Dnat): Expression[] {
  const nat = {
    name: "nat",
    type: DNAT,
    family: FAMILY_NUMBERS[family],
    addressReg: sreg,
  } as const;
  if (!port) return [...load(addr), nat];
  const withPort = { ...nat, portReg: register(SECOND), flags: NAT_HAS_PORT };
  return [...load(addr), ...load(port, SECOND), withPort];
}

function dup({ addr, dev }: nft.Dup): Expression[] {
  const deviceReg = register(SECOND);
  const device: Expression = { name: "immediate", dreg: deviceReg, data: hostBytes(dev) };
  return [...load(addr), device, { name: "dup", addressReg: sreg, deviceReg }];
}

function fwd(dev: number): Expression[] {
  return [{ name: "immediate", dreg, data: hostBytes(dev) }, { name: "fwd", deviceReg: sreg }];
}

function reject(family: Family, how: { type: "tcp reset" } | null): Expression {
  return how
    ? { name: "reject", type: Reject.TCP_RESET, icmpCode: 0 }
    : { name: "reject", type: Reject.ICMP_UNREACHABLE, icmpCode: PORT_UNREACHABLE[family] };
}

type Loadable =
  | nft.Key
  | nft.Address
  | nft.Port
  | nft.RawField
  | nft.Random
  | nft.InterfaceField
  | nft.Zone
  | nft.Ct<"state" | "status" | "direction">;

/** Loads a value into the registers from `word` on. A number is a port. */
function load(value: Loadable, word = VALUE): Expression[] {
  const dreg = register(word);
  if (typeof value === "string") return [{ name: "immediate", dreg, data: bytesOf(value) }];
  if (typeof value === "number") {
    return [{ name: "immediate", dreg, data: [value >> 8, value & 255] }];
  }
  if ("payload" in value) return [{ name: "payload", dreg, ...placeOf(value) }];
  if ("meta" in value) return [{ name: "meta", dreg, key: MetaKey[value.meta.key] }];
  if ("ct" in value) {
    const direction = "dir" in value.ct ? Direction[value.ct.dir] : undefined;
    return [{ name: "ct", dreg, key: CtKey[value.ct.key], direction }];
  }
  if ("numgen" in value) {
    return [{ name: "numgen", dreg, modulus: value.numgen.mod, type: NUMGEN_RANDOM, offset: 0 }];
  }
  return "concat" in value ? loadAll(value.concat, word) : lookUp(value.map, word);
}

/** Each field of a concatenation starts a new word. */
function loadAll(fields: readonly nft.Field[], word: number): Expression[] {
  return fields.flatMap((field) => {
    const loaded = load(field, word);
    const isIpv6 = "payload" in field
      ? field.payload.protocol === "ip6"
      : "ct" in field && field.ct.key.startsWith("ip6");
    word += isIpv6 ? 4 : 1;
    return loaded;
  });
}

/** The value overwrites the key in the registers. */
function lookUp({ key, data }: nft.NamedMap | nft.InlineMap, word: number): Expression[] {
  const map = typeof data === "string"
    ? { set: data.slice(1) }
    : { inline: data.set.map(([, value]) => value) };
  return [...load(key, word), {
    name: "lookup",
    ...map,
    sreg: register(word),
    dreg: register(word),
  }];
}

function placeOf(
  { payload }: nft.AddressField | nft.PortField | nft.ArpTarget | nft.RawField,
): { base: number; offset: number; length: number } {
  if ("base" in payload) {
    return { base: BASES[payload.base], offset: payload.offset / 8, length: payload.len / 8 };
  }
  const fields: Record<string, readonly [number, number]> = HEADER_FIELDS[payload.protocol];
  const [offset, length] = fields[payload.field];
  return { base: payload.protocol === "th" ? Base.TRANSPORT : Base.NETWORK, offset, length };
}

function hostBytes(number: number): number[] {
  return [...hostUint32Bytes(number)];
}
