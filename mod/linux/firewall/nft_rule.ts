/** One rule of another program's: its verdict, and whether its expressions match a packet. */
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
  ElementAttr,
  MetaKey,
  RuleAttr,
  Verdict,
} from "../../../rules/nft/netlink/constants.ts";
import { readData } from "../../../rules/nft/netlink/data.ts";
import {
  allOf,
  type FirewallRule,
  interfaceNameBytes,
  invertedIf,
  type Match,
  type Packet,
  STATE_NEW,
  STATUS_DNAT,
  SYN,
} from "./model.ts";
import { xtMatches } from "./xt_matches.ts";

const VERDICTS = ["drop", "accept", "jump", "goto", "return"] as const;
/** Where the protocol, source and destination are in the network header. */
const OFFSETS = { ip: [9, 12, 16], ip6: [6, 8, 24] };
const PORT_AT = 2, TCP_FLAGS_AT = 13;
/** By cmp's operator, the orders that satisfy it. */
const ORDERS = [[0], [-1, 1], [-1], [-1, 0], [1], [0, 1]];
/** They do not narrow a rule. */
const BYSTANDERS = ["counter", "log", "reject", "target"];
const LOADS = ["meta", "ct", "payload"];

interface Expression {
  readonly name: string;
  readonly data: Attributes;
}

/** A register's bytes, where they are known. */
type Value = readonly number[] | undefined;

/** A set's element for a key, false if it has none, and undefined if it cannot be asked. */
export type LookUp = (set: string, key: readonly number[]) => Attributes | false | undefined;

type Ending = Pick<FirewallRule, "verdict" | "target">;

/** For any packet, so with no look into sets. */
export function decodeRule(rule: Attributes): FirewallRule {
  // A copy, since the socket's buffer is used again.
  const expressions = attributeList(rule[RuleAttr.EXPRESSIONS]?.slice());
  const matches = (packet: Packet): Match => evaluate(expressions, packet, () => undefined).match;
  const ending = decodeVerdict(decodeExpression(expressions.at(-1)));
  return { handle: networkNumber(rule[RuleAttr.HANDLE]), matches, ...ending };
}

/** For one packet. Undefined where the rule cannot decide its fate, or with `sureOnly` need not. */
export function judgeRule(
  rule: Attributes,
  packet: Packet,
  lookUp: LookUp,
  sureOnly = false,
): FirewallRule | undefined {
  const expressions = attributeList(rule[RuleAttr.EXPRESSIONS]);
  const { match, element } = evaluate(expressions, packet, lookUp, sureOnly);
  if (match === false) return undefined;
  const last = decodeExpression(expressions.at(-1));
  const known = decodeVerdict(last) ?? verdictIn(element?.[ElementAttr.DATA]);
  if (known) return { ...known, matches: () => match };
  return handsOver(last) && !sureOnly ? { verdict: "accept", matches: () => undefined } : undefined;
}

function decodeExpression(bytes?: Uint8Array): Expression {
  const [, name, data] = attributes(bytes);
  return { name: text(name), data: attributes(data) };
}

function decodeVerdict(last?: Expression): Ending | undefined {
  if (last?.name === "reject" || isTarget(last, "REJECT")) return { verdict: "drop" };
  return last?.name === "immediate" ? verdictIn(last.data[2]) : undefined;
}

function verdictIn(data?: Uint8Array): Ending | undefined {
  const ending = readData(data);
  if (!("code" in ending)) return undefined;
  return { verdict: VERDICTS.find((each) => Verdict[each] === ending.code), target: ending.chain };
}

/** To a verdict map, or to a program. */
function handsOver(last?: Expression): boolean {
  if (last?.name === "queue" || isTarget(last, "NFQUEUE")) return true;
  return last?.name === "lookup" && last.data[3] !== undefined && !networkNumber(last.data[3]);
}

function isTarget(expression: Expression | undefined, name: string): boolean {
  return expression?.name === "target" && text(expression.data[1]) === name;
}

/** nft and iptables test each value right after they load it, so one register will do. */
function evaluate(
  expressions: readonly Uint8Array[],
  packet: Packet,
  lookUp: LookUp,
  sureOnly = false,
): { match: Match; element?: Attributes } {
  const matches: Match[] = [];
  let value: Value;
  let element: ReturnType<LookUp>;
  // Decoded one by one, since most rules are out at their first test.
  for (const bytes of expressions) {
    const { name, data } = decodeExpression(bytes);
    if (BYSTANDERS.includes(name)) continue;
    if (name === "meta") value = meta(networkNumber(data[2]), packet);
    else if (name === "ct") value = ct(networkNumber(data[2]), packet);
    else if (name === "payload") value = payload(data, packet);
    else if (name === "immediate") value = undefined;
    else if (name === "bitwise") value = bitwise(data, value);
    else if (name === "cmp") matches.push(compare(value, networkNumber(data[2]), data[3]));
    else if (name === "range") matches.push(inRange(data, value));
    else if (name === "match") matches.push(extension(data, packet));
    else if (name === "lookup") {
      element = value && lookUp(text(data[1]), value);
      matches.push(invertedIf(networkNumber(data[5]), element && true));
      value = undefined;
    } else matches.push(value = undefined);
    const isOut = sureOnly &&
      (LOADS.includes(name) ? data[1] && !value : matches.includes(undefined));
    if (isOut || matches.at(-1) === false) return { match: false };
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
  if (key === CtKey.state) return [...hostUint32Bytes(STATE_NEW)];
  return key === CtKey.status ? [...hostUint32Bytes(translated ? STATUS_DNAT : 0)] : undefined;
}

function payload(data: Attributes, packet: Packet): Value {
  const [base, offset, length] = [data[2], data[3], data[4]].map(networkNumber);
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
  const [mask, xor] = [data[4], data[5]].map((each) => attributes(each)[1]);
  return mask && xor && value?.slice(0, mask.length).map((byte, at) => byte & mask[at] ^ xor[at]);
}

function compare(value: Value, operator: number, operand?: Uint8Array): Match {
  const [, bytes] = attributes(operand);
  if (!value || !bytes || bytes.length > value.length) return undefined;
  const at = bytes.findIndex((byte, index) => byte !== value[index]);
  return ORDERS[operator]?.includes(at < 0 ? 0 : Math.sign(value[at] - bytes[at]));
}

function inRange([, , inverted, from, to]: Attributes, value: Value): Match {
  const [atMost, atLeast] = [3, 5];
  const within = allOf([compare(value, atLeast, from), compare(value, atMost, to)]);
  return invertedIf(networkNumber(inverted), within);
}

function extension([, name, , info]: Attributes, packet: Packet): Match {
  if (!info) return undefined;
  return xtMatches(text(name), new DataView(info.buffer, info.byteOffset, info.length), packet);
}
