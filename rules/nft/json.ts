/**
 * Types and builders for the part of libnftables-json(5) that edgeproxy writes. The types admit
 * only what `netlink/` can encode, so add a new kind of statement here first, and then there.
 */
import { type Family, splitCidr } from "../model/mod.ts";

export type AddressField = { payload: { protocol: Family; field: "saddr" | "daddr" } };
export type PortField = { payload: { protocol: "th"; field: "sport" | "dport" } };
export type ArpTarget = { payload: { protocol: "arp"; field: "daddr ip" } };
/** Bits of the link, network or transport header. A write to them updates no checksum. */
export type RawField = { payload: { base: "ll" | "nh" | "th"; offset: number; len: number } };
/** The value of a raw field, with two digits for each of its bytes. */
export type Hex = `0x${string}`;
export type Meta<Key> = { meta: { key: Key } };
export type InterfaceField = Meta<"iifname" | "oifname">;
export type Ct<Key> = { ct: { key: Key } };
export type OriginalDaddr = { ct: { key: `${Family} daddr`; dir: "original" } };
export type ReplySaddr = { ct: { key: `${Family} saddr`; dir: "reply" } };
/** A zone of the original direction alone, so that replies are still found without one. */
export type Zone = { ct: { key: "zone"; dir: "original" } };
export type Fib = { fib: { result: "type"; flags: ["saddr" | "daddr"] } };
export type Random = { numgen: { mode: "random"; mod: number } };
export type Prefix = { prefix: { addr: string; len: number } };

/** A field that can be part of a lookup key. */
export type Field =
  | AddressField
  | PortField
  | ArpTarget
  | Meta<"protocol" | "l4proto">
  | OriginalDaddr
  | ReplySaddr;
export type Concat = { concat: Field[] };
export type Key = Field | Concat;
export type SetName = `@${string}`;
export type NamedMap = { key: Key; data: SetName };
export type InlineMap = { key: Random; data: { set: [number, string][] } };

export type Address = string | OriginalDaddr | { map: NamedMap | InlineMap };
export type Port = number | { map: NamedMap };
export type MarkChange = { "|": [Meta<"mark">, number] } | { "^": [Meta<"mark">, number] };

/** The two sides of `==` or `!=`. */
export type Comparison =
  | { left: AddressField; right: string | Prefix }
  | { left: Meta<"protocol" | "l4proto"> | PortField | Zone; right: number }
  | { left: RawField; right: Hex }
  | { left: InterfaceField; right: string }
  | { left: Key; right: SetName }
  | { left: Random; right: 0 }
  | { left: Fib; right: "local" }
  | { left: Ct<"direction">; right: "reply" }
  | { left: { "&": [Meta<"mark"> | RawField, number] }; right: 0 };
type State = "invalid" | "established" | "new";
export type Match =
  | { op: "==" | "!=" } & Comparison
  | { op: "in"; left: Ct<"state">; right: State }
  | { op: "in"; left: Ct<"status">; right: "dnat" }
  | { op: "<"; left: Random; right: number };
export type Mangle =
  | { key: AddressField; value: Address | AddressField }
  | { key: RawField; value: Hex | RawField }
  | { key: Meta<"mark">; value: MarkChange }
  | { key: Zone; value: number };
export type Limit = { limit: { rate: number; per: "second"; burst: number; inv: true } };
export type Update = {
  op: "update" | "delete";
  elem: Key | Timed<Key>;
  set: SetName;
  stmt?: [Limit];
};
export type Dnat = { addr: Address; port?: Port };
/** Sends a copy of the packet to a next hop. `dev` is an interface's index. */
export type Dup = { addr: Address; dev: number };
type Timed<Value> = { elem: { val: Value; timeout: number } };

export type Verdict =
  | { goto: { target: string } }
  | { jump: { target: string } }
  | { drop: null }
  | { accept: null };

/**
 * A rule must name its transport protocol, in a match or in a map's key, before `dnat` or a TCP
 * reset. Otherwise nft refuses the `dnat`, and adds a match of its own to the reset. In the same
 * way, a rule of the netdev family must name the EtherType before it uses a header's named field.
 */
export type Statement =
  | Verdict
  | { match: Match }
  | { vmap: NamedMap }
  | { mangle: Mangle }
  | { set: Update }
  | { dnat: Dnat }
  | { dup: Dup }
  | { fwd: { dev: number } }
  | { counter: null }
  | { log: { group: number } }
  | { masquerade: { flags: ["fully-random"] } }
  | { reject: { type: "tcp reset" } | null };

export type Rule = readonly Statement[];

export type DataType =
  | "ipv4_addr"
  | "ipv6_addr"
  | "ether_type"
  | "inet_proto"
  | "inet_service"
  | "verdict";

/** An address, or the number of a protocol, a port or an EtherType. */
export type Constant = string | number;
export type ElementKey = Constant | { concat: Constant[] };
export type ElementItem = ElementKey | Timed<ElementKey> | [ElementKey, Constant | Verdict];

/** A netdev table sees every frame of an interface, before the kernel's ARP and IP stacks do. */
export type TableFamily = Family | "netdev";

export interface InTable {
  family: TableFamily;
  table: string;
}

export interface Named extends InTable {
  name: string;
}

export interface BaseChain extends Named {
  type: "nat" | "filter";
  hook: "prerouting" | "input" | "forward" | "output" | "postrouting" | "ingress";
  /** The interface's name, for `ingress`. */
  dev?: string;
  prio: number;
  policy: "accept";
}

export interface SetProperties {
  type: DataType | DataType[];
  map?: DataType;
  flags?: ["timeout"];
  size?: number;
  "gc-interval"?: number;
  stmt?: [{ counter: null }];
}

export type AddedRule = InTable & { chain: string; expr: Rule; comment: string };
export type Elements = Named & { elem: ElementItem[] };
type Table = { table: Omit<Named, "table"> };

export type Added =
  | Table
  | { chain: Named | BaseChain }
  | { rule: AddedRule }
  | { set: Named & SetProperties }
  | { map: Named & SetProperties }
  | { element: Elements };
export type Flushed = { chain: Named } | { set: Named };
export type Deleted =
  | Table
  | Flushed
  | { rule: InTable & { chain: string; handle: number } }
  | { element: Elements };

export type Command = { add: Added } | { delete: Deleted } | { flush: Flushed };

export const PROTOCOL_NUMBERS = { tcp: 6, udp: 17, sctp: 132 } as const;

export const etherType: Meta<"protocol"> = { meta: { key: "protocol" } };
export const l4proto: Meta<"l4proto"> = { meta: { key: "l4proto" } };
export const sport: PortField = { payload: { protocol: "th", field: "sport" } };
export const dport: PortField = { payload: { protocol: "th", field: "dport" } };
export const arpTarget: ArpTarget = { payload: { protocol: "arp", field: "daddr ip" } };
export const mark: Meta<"mark"> = { meta: { key: "mark" } };
export const zone: Zone = { ct: { key: "zone", dir: "original" } };
export const iifname: InterfaceField = { meta: { key: "iifname" } };
export const oifname: InterfaceField = { meta: { key: "oifname" } };
export const wasTranslated: Statement = {
  match: { op: "in", left: { ct: { key: "status" } }, right: "dnat" },
};
export const drop: Verdict = { drop: null };
export const accept: Verdict = { accept: null };

export function addressType(family: Family): DataType {
  return family === "ip" ? "ipv4_addr" : "ipv6_addr";
}

export function saddr(family: Family): AddressField {
  return { payload: { protocol: family, field: "saddr" } };
}

export function daddr(family: Family): AddressField {
  return { payload: { protocol: family, field: "daddr" } };
}

export function originalDaddr(family: Family): OriginalDaddr {
  return { ct: { key: `${family} daddr`, dir: "original" } };
}

/** Where a connection's replies come from. After DNAT, that is the endpoint's address. */
export function replySaddr(family: Family): ReplySaddr {
  return { ct: { key: `${family} saddr`, dir: "reply" } };
}

/** `at` and `length` are in bytes. */
export function raw(base: RawField["payload"]["base"], at: number, length: number): RawField {
  return { payload: { base, offset: 8 * at, len: 8 * length } };
}

export function hex(bytes: Iterable<number>): Hex {
  return `0x${Uint8Array.from(bytes).toHex()}`;
}

export function hasState(state: State): Statement {
  return { match: { op: "in", left: { ct: { key: "state" } }, right: state } };
}

export function concat(...parts: Field[]): Concat {
  return { concat: parts };
}

export function prefix(cidr: string): Prefix {
  const { address, length } = splitCidr(cidr);
  return { prefix: { addr: address, len: length } };
}

export function random(modulus: number): Random {
  return { numgen: { mode: "random", mod: modulus } };
}

/** If the map lacks the key, the rule ends and the packet goes on to the next rule. */
export function lookUp(key: Key, map: string): { map: NamedMap } {
  return { map: { key, data: `@${map}` } };
}

/** The left and right side of a comparison, as a list of arguments. */
export type Sides<Each = Comparison> = Each extends Comparison ? [Each["left"], Each["right"]]
  : never;

export function equals(...[left, right]: Sides): Statement {
  return { match: { op: "==", left, right } as Match };
}

export function differs(...[left, right]: Sides): Statement {
  return { match: { op: "!=", left, right } as Match };
}

export function isIn(key: Key, set: string): Statement {
  return equals(key, `@${set}`);
}

export function isNotIn(key: Key, set: string): Statement {
  return differs(key, `@${set}`);
}

/** Adds the key to a set, or renews its timeout. If the set is full, the rule ends. */
export function update(set: string, key: Key, timeout?: number): Statement {
  const elem = timeout ? { elem: { val: key, timeout } } : key;
  return { set: { op: "update", elem, set: `@${set}` } };
}

export function deleteFrom(set: string, key: Key): Statement {
  return { set: { op: "delete", elem: key, set: `@${set}` } };
}

/** Matches the packets beyond `rate` a second, counted for each key in an element of the set. */
export function exceedsRate(set: string, key: Key, rate: number, burst: number): Statement {
  const limit: Limit = { limit: { rate, per: "second", burst, inv: true } };
  return {
    set: { op: "update", elem: { elem: { val: key, timeout: 2 } }, set: `@${set}`, stmt: [limit] },
  };
}

/** `fib saddr type local`: the address is one of this host's. */
export function isOwn(field: "saddr" | "daddr"): Statement {
  return equals({ fib: { result: "type", flags: [field] } }, "local");
}

/** Matches `wins` out of `outOf` packets at random. Returns no statement if that is all of them. */
export function withChance(wins: number, outOf: number): Statement[] {
  if (wins === outOf) return [];
  // The kernel evaluates `==` inline, while `<` costs it two calls.
  return [
    wins === 1
      ? equals(random(outOf), 0)
      : { match: { op: "<", left: random(outOf), right: wins } },
  ];
}

export function setAddress(key: AddressField, value: Address | AddressField): Statement {
  return { mangle: { key, value } };
}

export function setRaw(key: RawField, value: Hex | RawField): Statement {
  return { mangle: { key, value } };
}

export function setMark(value: MarkChange): Statement {
  return { mangle: { key: mark, value } };
}

/** This takes effect only in a chain that comes before conntrack. */
export function setZone(value: number): Statement {
  return { mangle: { key: zone, value } };
}

export function vmap(key: Key, map: string): Statement {
  return { vmap: { key, data: `@${map}` } };
}

export function goto(chain: string): Verdict {
  return { goto: { target: chain } };
}

export function dnat(addr: Address, port?: Port): Statement {
  return { dnat: port ? { addr, port } : { addr } };
}

export function jump(chain: string): Verdict {
  return { jump: { target: chain } };
}

/** Picks one of the addresses at random, from an anonymous map in the rule. */
export function anyOf(values: readonly string[]): Address {
  return { map: { key: random(values.length), data: { set: values.map((each, i) => [i, each]) } } };
}

/** Escapes an interface's name, since nft would take a `*` at its end for a wildcard. */
export function exactName(name: string): string {
  return name.replace(/\*$/, "\\*");
}

export function objectOf(command: Command): Added | Deleted {
  return "add" in command ? command.add : "flush" in command ? command.flush : command.delete;
}

/** Counts the rules, elements and other objects in the commands. */
export function objectsIn(commands: readonly Command[]): number {
  let count = 0;
  for (const command of commands) {
    const object = objectOf(command);
    count += "element" in object ? object.element.elem.length : 1;
    if (!("rule" in object && "expr" in object.rule)) continue;
    for (const each of object.rule.expr) count += inlineElementsOf(each);
  }
  return count;
}

function inlineElementsOf(statement: Statement): number {
  const value = "dnat" in statement
    ? statement.dnat.addr
    : "mangle" in statement && statement.mangle.value;
  const data = typeof value === "object" && "map" in value && value.map.data;
  return typeof data === "object" ? data.set.length : 0;
}
