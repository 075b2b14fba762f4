/** Other software's rules, in just enough detail to follow a connection's first packet. */
import type { Family } from "../../../rules/model/mod.ts";

export type Hook = "input" | "forward";

/** By the kernel's numbers. */
export const HOOKS: Readonly<Record<number, Hook>> = { 1: "input", 2: "forward" };

/** The first packet of a connection, as a filter sees it. What is absent may be anything. */
export interface Packet {
  readonly family: Family;
  /** Whether it was sent to another destination. */
  readonly translated: boolean;
  readonly source?: readonly number[];
  readonly destination?: readonly number[];
  readonly protocol?: number;
  readonly port?: number;
  readonly in?: { readonly name: string; readonly index: number };
  readonly out?: { readonly name: string; readonly index: number };
}

/** Undefined where that depends on something unknown. */
export type Match = boolean | undefined;

export interface FirewallRule {
  /** For nftables; iptables-legacy has none. */
  readonly handle?: number;
  matches(packet: Packet): Match;
  /** A reject counts as a drop. */
  readonly verdict?: "accept" | "drop" | "return" | "jump" | "goto";
  /** Where a jump or goto leads. */
  readonly target?: string;
}

export interface FirewallChain {
  readonly name: string;
  /** Present on the chains that the kernel itself calls. */
  readonly base?: { readonly hook?: Hook; readonly policy: "accept" | "drop" };
  readonly rules: FirewallRule[];
}

/** conntrack's bits. */
export const STATE_NEW = 1 << 3, STATUS_DNAT = 1 << 5;
/** Among TCP's flags. */
export const SYN = 2;

export function allOf(matches: readonly Match[]): Match {
  if (matches.includes(false)) return false;
  return matches.includes(undefined) ? undefined : true;
}

export function invertedIf(inverted: number | boolean, match: Match): Match {
  return match === undefined ? undefined : match !== Boolean(inverted);
}

/** Padded, as the kernel compares it. */
export function interfaceNameBytes(name: string): number[] {
  const bytes = new Uint8Array(16);
  new TextEncoder().encodeInto(name, bytes);
  return [...bytes];
}
