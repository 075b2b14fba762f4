/** Reads iptables-legacy's tables as libiptc does. It needs NET_ADMIN, but no iptables program. */
import { addressFromBytes, FAMILIES, type Family } from "../../../rules/model/mod.ts";
import { lastError, libc } from "../libc.ts";
import { CLOEXEC, SOCK_DGRAM } from "../sockets/options.ts";
import type { KernelFiles } from "../sysctl.ts";
import {
  allOf,
  type FirewallChain,
  type FirewallRule,
  HOOKS,
  interfaceNameBytes,
  invertedIf,
  type Match,
  type Packet,
} from "./model.ts";
import { xtMatches } from "./xt_matches.ts";

/**
 * For each family: the socket's domain and option level, the bytes in an address, the goto flag,
 * and the offsets of `flags`, `target_offset` and `elems` in `struct ipt_entry` or `ip6t_entry`.
 */
const LAYOUTS = {
  ip: { domain: 2, level: 0, width: 4, flags: 82, goto: 2, offsets: 88, matches: 112 },
  ip6: { domain: 10, level: 41, width: 16, flags: 131, goto: 4, offsets: 140, matches: 168 },
} as const;
type Layout = typeof LAYOUTS[Family];

// From linux/netfilter_ipv4/ip_tables.h. ip6_tables.h has the same values.
const IPT_SO = { GET_INFO: 64, GET_ENTRIES: 65 };
const IPT_INV = { VIA_IN: 1, VIA_OUT: 2, SRCIP: 8, DSTIP: 0x10, PROTO: 0x40 };
/** The size of `struct ipt_getinfo`, and the offsets of `valid_hooks`, `hook_entry` and `size`. */
const Info = { BYTES: 84, VALID_HOOKS: 32, HOOK_ENTRY: 36, SIZE: 80 };
/** The offset of `entrytable` in `struct ipt_get_entries`. */
const ENTRIES_AT = 40;

const BUILT_IN = ["PREROUTING", "INPUT", "FORWARD", "OUTPUT", "POSTROUTING"];
/** A standard target stores NF_DROP and NF_ACCEPT as `-verdict - 1`, and XT_RETURN is -5. */
const VERDICTS: Record<number, FirewallRule["verdict"]> = {
  [-1]: "drop",
  [-2]: "accept",
  [-5]: "return",
};
/** The length of the header of a match or a target, which has its size, name and revision. */
const EXTENSION_HEADER = 32;
/** Checking for the letter E first saves decoding the name of nearly every target. */
const INITIAL_OF_ERROR = 0x45;

/** Lists the tables that exist. Read no others, since reading a missing table creates it. */
export function legacyTableNames(files: KernelFiles, family: Family): string[] {
  const listed = files.read(`/proc/net/${family}_tables_names`);
  if (listed !== undefined) return listed.split("\n").filter(Boolean);
  // Only root may read that list, so fall back on the module's reference count, which a table in
  // use raises. The nat module's count would mislead, since pods' sidecars fill that table in their
  // own namespaces.
  return files.readNumber(`/sys/module/${family}table_filter/refcnt`) ? ["filter"] : [];
}

export function hasLegacyTables(files: KernelFiles): boolean {
  return FAMILIES.some((family) => legacyTableNames(files, family).length);
}

/** A chain whose rules are parsed only when they are iterated. */
export interface LegacyChain extends Omit<FirewallChain, "rules"> {
  rules(): IteratorObject<FirewallRule>;
  /** Prints the rules as iptables does, except that each match is only named. */
  describe(): string[];
}

export function readLegacyTable(family: Family, table: string): FirewallChain[] {
  return openLegacyTable(family, table).map((chain) => ({ ...chain, rules: [...chain.rules()] }));
}

/** The size changes when a chain or a rule is added or removed, and reading it copies no rules. */
export function legacyTableSize(family: Family, table: string): number {
  return query(LAYOUTS[family], IPT_SO.GET_INFO, table, Info.BYTES).getUint32(Info.SIZE, true);
}

export function openLegacyTable(family: Family, table: string): LegacyChain[] {
  const layout = LAYOUTS[family];
  const info = query(layout, IPT_SO.GET_INFO, table, Info.BYTES);
  const size = info.getUint32(Info.SIZE, true);
  const reply = query(layout, IPT_SO.GET_ENTRIES, table, ENTRIES_AT + size, size);
  const hookStarts = new Map(
    BUILT_IN.map((_, hook) => [info.getUint32(Info.HOOK_ENTRY + hook * 4, true), hook] as const)
      .filter(([, hook]) => info.getUint32(Info.VALID_HOOKS, true) & 1 << hook),
  );
  return parseChains(layout, new DataView(reply.buffer, ENTRIES_AT), hookStarts);
}

function query(layout: Layout, option: number, table: string, length: number, size = 0): DataView {
  const { socket, getsockopt, close } = libc();
  const bytes = new Uint8Array(length);
  const view = new DataView(bytes.buffer);
  new TextEncoder().encodeInto(table, bytes);
  view.setUint32(32, size, true);
  const descriptor = socket(layout.domain, SOCK_DGRAM | CLOEXEC, 0);
  try {
    const failed = descriptor < 0 ||
      getsockopt(descriptor, layout.level, option, bytes, Uint32Array.of(length)) < 0;
    if (failed) throw lastError(`Cannot read iptables-legacy's ${table} table`);
    return view;
  } finally {
    close(descriptor);
  }
}

function parseChains(
  layout: Layout,
  blob: DataView,
  hookStarts: Map<number, number>,
): LegacyChain[] {
  const next = (entry: number): number => entry + blob.getUint16(entry + layout.offsets + 2, true);
  const targetOf = (entry: number): number => entry + blob.getUint16(entry + layout.offsets, true);

  const chains: { name: string; hook?: number; entries: number[] }[] = [];
  for (let entry = 0; entry < blob.byteLength; entry = next(entry)) {
    const hook = hookStarts.get(entry);
    if (hook !== undefined) chains.push({ name: BUILT_IN[hook], hook, entries: [] });
    // A user-defined chain starts with an ERROR target that contains its name. Another ERROR target
    // ends the table.
    const name = targetOf(entry) + 2;
    if (blob.getUint8(name) === INITIAL_OF_ERROR && text(blob, name) === "ERROR") {
      chains.push({ name: text(blob, targetOf(entry) + EXTENSION_HEADER), entries: [] });
    } else chains.at(-1)?.entries.push(entry);
  }
  chains.pop();

  const nameAt = new Map(chains.map(({ name, entries }) => [entries[0], name]));
  const parseRule = (entry: number): FirewallRule => {
    const matches = (packet: Packet): Match => evaluate(layout, blob, entry, packet);
    const extension = text(blob, targetOf(entry) + 2);
    if (extension === "NFQUEUE") {
      return { matches: (each) => matches(each) && undefined, verdict: "accept" };
    }
    if (extension) return { matches, verdict: extension === "REJECT" ? "drop" : undefined };
    const code = blob.getInt32(targetOf(entry) + EXTENSION_HEADER, true);
    const target = nameAt.get(code);
    if (!target) return { matches, verdict: VERDICTS[code] };
    const isGoto = blob.getUint8(entry + layout.flags) & layout.goto;
    return { matches, verdict: isGoto ? "goto" : "jump", target };
  };
  const describeRule = (entry: number): string => {
    const { verdict, target } = parseRule(entry);
    const end = text(blob, targetOf(entry) + 2) || (target ?? verdict?.toUpperCase());
    const jump = end ? [verdict === "goto" ? "-g" : "-j", end] : [];
    return [...selectors(layout, blob, entry), ...jump].join(" ");
  };
  return chains.map(({ name, hook, entries }): LegacyChain => {
    // The last entry is a built-in chain's policy, or a user-defined chain's implicit return.
    const last = entries.pop()!;
    const rules = (): IteratorObject<FirewallRule> => entries.values().map(parseRule);
    const describe = (): string[] => entries.map(describeRule);
    if (hook === undefined) return { name, rules, describe };
    const policy = parseRule(last).verdict === "drop" ? "drop" : "accept";
    return { name, rules, describe, base: { hook: HOOKS[hook], policy } };
  });
}

/** An entry starts with two addresses, their masks, two interfaces, their masks, and a protocol. */
function evaluate(layout: Layout, blob: DataView, entry: number, packet: Packet): Match {
  const { width } = layout;
  const inverted = blob.getUint8(entry + layout.flags + 1);
  const masked = (at: number, length: number, bytes?: readonly number[]): Match => {
    for (let index = 0; index < length; index++) {
      const mask = blob.getUint8(entry + at + 2 * length + index);
      if (mask && !bytes) return undefined;
      if (bytes && (bytes[index] ^ blob.getUint8(entry + at + index)) & mask) return false;
    }
    return true;
  };
  const named = (at: number, link: Packet["in"]): Match =>
    masked(at, 16) ?? masked(at, 16, link && interfaceNameBytes(link.name));
  const protocol = blob.getUint16(entry + 4 * width + 64, true);
  const ofProtocol = packet.protocol === undefined ? undefined : packet.protocol === protocol;
  const matches = [
    invertedIf(inverted & IPT_INV.SRCIP, masked(0, width, packet.source)),
    invertedIf(inverted & IPT_INV.DSTIP, masked(width, width, packet.destination)),
    invertedIf(inverted & IPT_INV.VIA_IN, named(4 * width, packet.in)),
    invertedIf(inverted & IPT_INV.VIA_OUT, named(4 * width + 16, packet.out)),
    !protocol || invertedIf(inverted & IPT_INV.PROTO, ofProtocol),
    // IPT_F_FRAG makes a rule match only later fragments, which is not evaluated.
    width === 4 && blob.getUint8(entry + layout.flags) & 1 ? undefined : true,
  ];
  const end = entry + blob.getUint16(entry + layout.offsets, true);
  for (let at = entry + layout.matches; at < end; at += blob.getUint16(at, true)) {
    const length = blob.getUint16(at, true) - EXTENSION_HEADER;
    const info = new DataView(blob.buffer, blob.byteOffset + at + EXTENSION_HEADER, length);
    matches.push(xtMatches(text(blob, at + 2), info, packet));
  }
  return allOf(matches);
}

function selectors(layout: Layout, blob: DataView, entry: number): string[] {
  const { width } = layout;
  const inverted = blob.getUint8(entry + layout.flags + 1);
  const address = (at: number): string =>
    addressFromBytes(new Uint8Array(blob.buffer, blob.byteOffset + entry + at, width));
  const range = (at: number): string =>
    blob.getUint8(entry + at + 2 * width) ? `${address(at)}/${address(at + 2 * width)}` : "";
  const words = ([
    ["-s", IPT_INV.SRCIP, range(0)],
    ["-d", IPT_INV.DSTIP, range(width)],
    ["-i", IPT_INV.VIA_IN, text(blob, entry + 4 * width)],
    ["-o", IPT_INV.VIA_OUT, text(blob, entry + 4 * width + 16)],
    ["-p", IPT_INV.PROTO, blob.getUint16(entry + 4 * width + 64, true)],
  ] as const).flatMap(([flag, bit, value]) =>
    value ? `${inverted & bit ? "! " : ""}${flag} ${value}` : []
  );
  const end = entry + blob.getUint16(entry + layout.offsets, true);
  for (let at = entry + layout.matches; at < end; at += blob.getUint16(at, true)) {
    words.push(`-m ${text(blob, at + 2)}`);
  }
  return words;
}

function text(blob: DataView, start: number): string {
  let name = "";
  for (let at = start; blob.getUint8(at); at++) name += String.fromCharCode(blob.getUint8(at));
  return name;
}
