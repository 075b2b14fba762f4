/**
 * Decodes another program's nftables rule: its verdict, and whether it matches a packet. It does
 * not use `readExpressions`, which decodes every expression of a rule in advance, and only the
 * kinds that edgeproxy writes.
 */
import {
  attributeList,
  type Attributes,
  attributes,
  FAMILY_NUMBERS,
  hostUint32Bytes,
  networkNumber,
  text,
} from "../../../rules/netlink/message.ts";
import { PROTOCOL_NUMBERS } from "../../../rules/nft/json.ts";
import {
  Base,
  CtKey,
  CtState,
  CtStatus,
  ElementAttr,
  MetaKey,
  RuleAttr,
  Verdict,
  VERDICT_REGISTER,
} from "../../../rules/nft/netlink/constants.ts";
import { DataAttr, readData } from "../../../rules/nft/netlink/data.ts";
import {
  allOf,
  type FirewallRule,
  interfaceNameBytes,
  invertedIf,
  type Match,
  type Packet,
  SYN,
} from "./model.ts";
import { xtMatches } from "./xt_matches.ts";

// From linux/netfilter/nf_tables.h and nf_tables_compat.h. `ct` numbers these two as `meta` does.
const NFTA_META = { DREG: 1, KEY: 2 };
const NFTA_PAYLOAD = { BASE: 2, OFFSET: 3, LEN: 4 };
const NFTA_BITWISE = { MASK: 4, XOR: 5 };
const NFTA_CMP = { OP: 2, DATA: 3 };
const NFTA_LOOKUP = { SET: 1, DREG: 3, FLAGS: 5 };
const NFTA_IMMEDIATE_DATA = 2;
const NFTA_TARGET_NAME = 1;
const NFT_CMP = { LTE: 3, GTE: 5 };

const VERDICTS = ["drop", "accept", "jump", "goto", "return"] as const;
/** The offsets of the protocol, the source and the destination in the network header. */
const OFFSETS = { ip: [9, 12, 16], ip6: [6, 8, 24] };
const PORT_AT = 2, TCP_FLAGS_AT = 13;
/** For each NFT_CMP_ operator, the results of a three-way comparison that satisfy it. */
const ORDERS = [[0], [-1, 1], [-1], [-1, 0], [1], [0, 1]];
/** These expressions have no effect on whether a rule matches. */
const NOT_MATCHES = ["counter", "log", "reject", "target"];
const LOADS = ["meta", "ct", "payload"];

interface Expression {
  readonly name: string;
  readonly data: Attributes;
}

/** A register's bytes, or undefined if they are unknown. */
type Value = readonly number[] | undefined;

/** Returns a set's element for a key, false if there is none, or undefined if the look-up fails. */
export type LookUp = (set: string, key: readonly number[]) => Attributes | false | undefined;

type RuleVerdict = Pick<FirewallRule, "verdict" | "target">;

/** Decodes a rule that can be tested against any packet. Its set look-ups count as unknown. */
export function decodeRule(rule: Attributes): FirewallRule {
  // Copy the bytes, since the socket reuses its buffer.
  const expressions = attributeList(rule[RuleAttr.EXPRESSIONS]?.slice());
  const matches = (packet: Packet): Match => evaluate(expressions, packet, () => undefined).match;
  const ending = decodeVerdict(decodeExpression(expressions.at(-1)));
  return { handle: networkNumber(rule[RuleAttr.HANDLE]), matches, ...ending };
}

/**
 * Decodes a rule and evaluates it for one packet. Returns undefined if the rule does not match or
 * has no verdict. With `certainOnly`, it also does so if the rule only might match.
 */
export function decodeRuleFor(
  rule: Attributes,
  packet: Packet,
  lookUp: LookUp,
  certainOnly = false,
): FirewallRule | undefined {
  const expressions = attributeList(rule[RuleAttr.EXPRESSIONS]);
  const { match, element } = evaluate(expressions, packet, lookUp, certainOnly);
  if (match === false) return undefined;
  const last = decodeExpression(expressions.at(-1));
  const known = decodeVerdict(last) ?? verdictIn(element?.[ElementAttr.DATA]);
  if (known) return { ...known, matches: () => match };
  return delegatesVerdict(last) && !certainOnly
    ? { verdict: "accept", matches: () => undefined }
    : undefined;
}

function decodeExpression(bytes?: Uint8Array): Expression {
  const [, name, data] = attributes(bytes);
  return { name: text(name), data: attributes(data) };
}

function decodeVerdict(last?: Expression): RuleVerdict | undefined {
  if (last?.name === "reject" || isTarget(last, "REJECT")) return { verdict: "drop" };
  return last?.name === "immediate" ? verdictIn(last.data[NFTA_IMMEDIATE_DATA]) : undefined;
}

function verdictIn(data?: Uint8Array): RuleVerdict | undefined {
  const ending = readData(data);
  if (!("code" in ending)) return undefined;
  return { verdict: VERDICTS.find((each) => Verdict[each] === ending.code), target: ending.chain };
}

/** Whether the rule leaves its verdict to a verdict map, or to a program in user space. */
function delegatesVerdict(last?: Expression): boolean {
  if (last?.name === "queue" || isTarget(last, "NFQUEUE")) return true;
  const register = last?.name === "lookup" ? last.data[NFTA_LOOKUP.DREG] : undefined;
  return register !== undefined && networkNumber(register) === VERDICT_REGISTER;
}

function isTarget(expression: Expression | undefined, name: string): boolean {
  return expression?.name === "target" && text(expression.data[NFTA_TARGET_NAME]) === name;
}

/** nft and iptables test each value straight after loading it, so only one register is modelled. */
function evaluate(
  expressions: readonly Uint8Array[],
  packet: Packet,
  lookUp: LookUp,
  certainOnly = false,
): { match: Match; element?: Attributes } {
  const matches: Match[] = [];
  let value: Value;
  let element: ReturnType<LookUp>;
  // Decode the expressions one at a time, since most rules fail their first test.
  for (const bytes of expressions) {
    const { name, data } = decodeExpression(bytes);
    if (NOT_MATCHES.includes(name)) continue;
    if (name === "meta") value = meta(networkNumber(data[NFTA_META.KEY]), packet);
    else if (name === "ct") value = ct(networkNumber(data[NFTA_META.KEY]), packet);
    else if (name === "payload") value = payload(data, packet);
    else if (name === "immediate") value = undefined;
    else if (name === "bitwise") value = bitwise(data, value);
    else if (name === "cmp") {
      matches.push(compare(value, networkNumber(data[NFTA_CMP.OP]), data[NFTA_CMP.DATA]));
    } else if (name === "range") matches.push(inRange(data, value));
    else if (name === "match") matches.push(extension(data, packet));
    else if (name === "lookup") {
      element = value && lookUp(text(data[NFTA_LOOKUP.SET]), value);
      matches.push(invertedIf(networkNumber(data[NFTA_LOOKUP.FLAGS]), element && true));
      value = undefined;
    } else matches.push(value = undefined);
    const isUncertain = certainOnly &&
      (LOADS.includes(name) ? data[NFTA_META.DREG] && !value : matches.includes(undefined));
    if (isUncertain || matches.at(-1) === false) return { match: false };
  }
  return { match: allOf(matches), element: element || undefined };
}

function meta(key: number, packet: Packet): Value {
  const link = key === MetaKey.iif || key === MetaKey.iifname ? packet.in : packet.out;
  if (key === MetaKey.iif || key === MetaKey.oif) return link && [...hostUint32Bytes(link.index)];
  if (key === MetaKey.iifname || key === MetaKey.oifname) {
    return link && interfaceNameBytes(link.name);
  }
  if (key === MetaKey.nfproto) return [FAMILY_NUMBERS[packet.family]];
  return key === MetaKey.l4proto && packet.protocol !== undefined ? [packet.protocol] : undefined;
}

function ct(key: number, { translated }: Packet): Value {
  if (key === CtKey.state) return [...hostUint32Bytes(CtState.new)];
  return key === CtKey.status ? [...hostUint32Bytes(translated ? CtStatus.dnat : 0)] : undefined;
}

function payload(data: Attributes, packet: Packet): Value {
  const { BASE, OFFSET, LEN } = NFTA_PAYLOAD;
  const [base, offset, length] = [data[BASE], data[OFFSET], data[LEN]].map(networkNumber);
  const { protocol, source, destination, port } = packet;
  const part = (start: number, bytes: Value): Value =>
    bytes && offset >= start && offset + length <= start + bytes.length
      ? bytes.slice(offset - start, offset - start + length)
      : undefined;
  if (base === Base.TRANSPORT) {
    return part(TCP_FLAGS_AT, protocol === PROTOCOL_NUMBERS.tcp ? [SYN] : undefined) ??
      part(PORT_AT, port === undefined ? port : [port >> 8, port & 255]);
  }
  if (base !== Base.NETWORK) return undefined;
  const [protocolAt, sourceAt, destinationAt] = OFFSETS[packet.family];
  return part(protocolAt, protocol === undefined ? protocol : [protocol]) ??
    part(sourceAt, source) ?? part(destinationAt, destination);
}

function bitwise(data: Attributes, value: Value): Value {
  const [mask, xor] = [data[NFTA_BITWISE.MASK], data[NFTA_BITWISE.XOR]].map((each) =>
    attributes(each)[DataAttr.VALUE]
  );
  return mask && xor && value?.slice(0, mask.length).map((byte, at) => byte & mask[at] ^ xor[at]);
}

function compare(value: Value, operator: number, operand?: Uint8Array): Match {
  const [, bytes] = attributes(operand);
  if (!value || !bytes || bytes.length > value.length) return undefined;
  const at = bytes.findIndex((byte, index) => byte !== value[index]);
  return ORDERS[operator]?.includes(at < 0 ? 0 : Math.sign(value[at] - bytes[at]));
}

function inRange([, , inverted, from, to]: Attributes, value: Value): Match {
  const within = allOf([compare(value, NFT_CMP.GTE, from), compare(value, NFT_CMP.LTE, to)]);
  return invertedIf(networkNumber(inverted), within);
}

function extension([, name, , info]: Attributes, packet: Packet): Match {
  if (!info) return undefined;
  return xtMatches(text(name), new DataView(info.buffer, info.byteOffset, info.length), packet);
}
