/** Reads iptables-legacy's tables as libiptc does, so that it takes no program and only NET_ADMIN. */
import type { Family } from "../../rules/model/mod.ts";
import type { FirewallChain, FirewallRule } from "./firewall.ts";
import { FORWARD_HOOK, narrowest, xtMatchBreadth } from "./firewall.ts";
import { lastError, libc } from "./libc.ts";
import type { KernelFiles } from "./sysctl.ts";

/** The socket's domain and level, then offsets in struct ipt_entry or ip6t_entry. */
const LAYOUTS = {
  ip: { domain: 2, level: 0, flags: 82, goto: 2, selector: 84, offsets: 88, matches: 112 },
  ip6: { domain: 10, level: 41, flags: 131, goto: 4, selector: 133, offsets: 140, matches: 168 },
} as const;
type Layout = typeof LAYOUTS[Family];

const SOCK_DGRAM_CLOEXEC = 0x80002;
const GET_INFO = 64, GET_ENTRIES = 65;
const HOOKS = ["PREROUTING", "INPUT", "FORWARD", "OUTPUT", "POSTROUTING"];
const VERDICTS: Record<number, FirewallRule["verdict"]> = {
  [-1]: "drop",
  [-2]: "accept",
  [-5]: "return",
};
/** Of a match or a target: its size, name and revision. */
const EXTENSION_HEADER = 32;

/** Reading a table makes it, so read only these. */
export function legacyTableNames(files: KernelFiles, family: Family): string[] {
  const listed = files.read(`/proc/net/${family}_tables_names`);
  if (listed !== undefined) return listed.split("\n").filter(Boolean);
  // Only root may read that list, but a table with rules in it holds on to its module. The nat
  // module is no guide, since pods' sidecars fill that table in their own namespaces.
  return files.readNumber(`/sys/module/${family}table_filter/refcnt`) ? ["filter"] : [];
}

export function readLegacyTable(family: Family, table: string): FirewallChain[] {
  const layout = LAYOUTS[family];
  const info = ask(layout, GET_INFO, table, 84);
  const size = info.getUint32(80, true);
  const reply = ask(layout, GET_ENTRIES, table, 40 + size, size);
  const hookStarts = new Map(
    HOOKS.map((_, hook) => [info.getUint32(36 + hook * 4, true), hook] as const)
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
): FirewallChain[] {
  const next = (entry: number): number => entry + blob.getUint16(entry + layout.offsets + 2, true);
  const targetOf = (entry: number): number => entry + blob.getUint16(entry + layout.offsets, true);

  const chains: { name: string; hook?: number; entries: number[] }[] = [];
  for (let entry = 0; entry < blob.byteLength; entry = next(entry)) {
    const hook = hookStarts.get(entry);
    if (hook !== undefined) chains.push({ name: HOOKS[hook], hook, entries: [] });
    // A user's chain starts with an ERROR target that holds its name; one more ends the table.
    if (text(blob, targetOf(entry) + 2) === "ERROR") {
      chains.push({ name: text(blob, targetOf(entry) + EXTENSION_HEADER), entries: [] });
    } else chains.at(-1)?.entries.push(entry);
  }
  chains.pop();

  const nameAt = new Map(chains.map(({ name, entries }) => [entries[0], name]));
  const parseRule = (entry: number): FirewallRule => {
    const matches = breadth(layout, blob, entry, targetOf(entry));
    const extension = text(blob, targetOf(entry) + 2);
    if (extension) return { matches, verdict: extension === "REJECT" ? "drop" : undefined };
    const code = blob.getInt32(targetOf(entry) + EXTENSION_HEADER, true);
    const target = nameAt.get(code);
    if (!target) return { matches, verdict: VERDICTS[code] };
    const isGoto = blob.getUint8(entry + layout.flags) & layout.goto;
    return { matches, verdict: isGoto ? "goto" : "jump", target };
  };
  return chains.map(({ name, hook, entries }): FirewallChain => {
    const rules = entries.map(parseRule);
    // The last entry is the policy, or a user's chain's return.
    const policy = rules.pop()?.verdict === "drop" ? "drop" : "accept";
    if (hook === undefined) return { name, rules };
    return { name, rules, base: { forward: hook === FORWARD_HOOK, policy } };
  });
}

function breadth(
  layout: Layout,
  blob: DataView,
  entry: number,
  end: number,
): FirewallRule["matches"] {
  for (let at = 0; at < layout.selector; at++) {
    if (blob.getUint8(entry + at) & ~(at === layout.flags ? layout.goto : 0)) return "some";
  }
  const breadths: FirewallRule["matches"][] = [];
  for (let at = entry + layout.matches; at < end; at += blob.getUint16(at, true)) {
    const length = blob.getUint16(at, true) - EXTENSION_HEADER;
    const info = new DataView(blob.buffer, blob.byteOffset + at + EXTENSION_HEADER, length);
    breadths.push(xtMatchBreadth(text(blob, at + 2), info));
  }
  return narrowest(breadths);
}

function text(blob: DataView, start: number): string {
  const bytes = new Uint8Array(blob.buffer, blob.byteOffset + start);
  return String.fromCharCode(...bytes.subarray(0, bytes.indexOf(0)));
}
