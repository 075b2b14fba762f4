/** Reads iptables-legacy's tables as libiptc does, so that it takes no program and only NET_ADMIN. */
import { addressFromBytes, FAMILIES, type Family } from "../../../rules/model/mod.ts";
import { lastError, libc } from "../libc.ts";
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

/** The socket's domain and level, then offsets in struct ipt_entry or ip6t_entry. */
const LAYOUTS = {
  ip: { domain: 2, level: 0, width: 4, flags: 82, goto: 2, offsets: 88, matches: 112 },
  ip6: { domain: 10, level: 41, width: 16, flags: 131, goto: 4, offsets: 140, matches: 168 },
} as const;
type Layout = typeof LAYOUTS[Family];

const SOCK_DGRAM_CLOEXEC = 0x80002;
const GET_INFO = 64, GET_ENTRIES = 65;
const BUILT_IN = ["PREROUTING", "INPUT", "FORWARD", "OUTPUT", "POSTROUTING"];
const VERDICTS: Record<number, FirewallRule["verdict"]> = {
  [-1]: "drop",
  [-2]: "accept",
  [-5]: "return",
};
const Invert = { IN: 1, OUT: 2, SOURCE: 8, DESTINATION: 0x10, PROTOCOL: 0x40 };
/** Of a match or a target: its size, name and revision. */
const EXTENSION_HEADER = 32;
const INITIAL_OF_ERROR = 0x45;

/** Reading a table makes it, so read only these. */
export function legacyTableNames(files: KernelFiles, family: Family): string[] {
  const listed = files.read(`/proc/net/${family}_tables_names`);
  if (listed !== undefined) return listed.split("\n").filter(Boolean);
  // Only root may read that list, but a table with rules in it holds on to its module. The nat
  // module is no guide, since pods' sidecars fill that table in their own namespaces.
  return files.readNumber(`/sys/module/${family}table_filter/refcnt`) ? ["filter"] : [];
}

export function hasLegacyTables(files: KernelFiles): boolean {
  return FAMILIES.some((family) => legacyTableNames(files, family).length);
}

/** Its rules are parsed as they are asked for. */
export interface LegacyChain extends Omit<FirewallChain, "rules"> {
  rules(): IteratorObject<FirewallRule>;
  /** As iptables would, but with only the names of the matches. */
  describe(): string[];
}

export function readLegacyTable(family: Family, table: string): FirewallChain[] {
  return openLegacyTable(family, table).map((chain) => ({ ...chain, rules: [...chain.rules()] }));
}

/** It changes when a chain or a rule comes or goes, and takes no copy of the table. */
export function legacyTableSize(family: Family, table: string): number {
  return ask(LAYOUTS[family], GET_INFO, table, 84).getUint32(80, true);
}

export function openLegacyTable(family: Family, table: string): LegacyChain[] {
  const layout = LAYOUTS[family];
  const info = ask(layout, GET_INFO, table, 84);
  const size = info.getUint32(80, true);
  const reply = ask(layout, GET_ENTRIES, table, 40 + size, size);
  const hookStarts = new Map(
    BUILT_IN.map((_, hook) => [info.getUint32(36 + hook * 4, true), hook] as const)
      .filter(([, hook]) => info.getUint32(32, true) & 1 << hook),
  );
  return parseChains(layout, new DataView(reply.buffer, 40), hookStarts);
}

function ask(layout: Layout, option: number, table: string, length: number, size = 0): DataView {
  const { socket, getsockopt, close } = libc();
  const bytes = new Uint8Array(length);
  const view = new DataView(bytes.buffer);
  new TextEncoder().encodeInto(table, bytes);
  view.setUint32(32, size, true);
  const descriptor = socket(layout.domain, SOCK_DGRAM_CLOEXEC, 0);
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
    // A user's chain starts with an ERROR target that holds its name; one more ends the table.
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
    // The last entry is the policy, or a user's chain's return.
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
    invertedIf(inverted & Invert.SOURCE, masked(0, width, packet.source)),
    invertedIf(inverted & Invert.DESTINATION, masked(width, width, packet.destination)),
    invertedIf(inverted & Invert.IN, named(4 * width, packet.in)),
    invertedIf(inverted & Invert.OUT, named(4 * width + 16, packet.out)),
    !protocol || invertedIf(inverted & Invert.PROTOCOL, ofProtocol),
    // IPv4's flag for later fragments.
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
    ["-s", Invert.SOURCE, range(0)],
    ["-d", Invert.DESTINATION, range(width)],
    ["-i", Invert.IN, text(blob, entry + 4 * width)],
    ["-o", Invert.OUT, text(blob, entry + 4 * width + 16)],
    ["-p", Invert.PROTOCOL, blob.getUint16(entry + 4 * width + 64, true)],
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
