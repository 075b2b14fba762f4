/**
 * A model of other programs' firewall rules, with just enough detail to follow the first packet of
 * a connection.
 */
import type { Family } from "../../../rules/model/mod.ts";

export type Hook = "input" | "forward";

/** The hooks, by their NF_INET_ numbers. */
export const HOOKS: Readonly<Record<number, Hook>> = { 1: "input", 2: "forward" };

/** The first packet of a connection, as a filter sees it. An absent field is unknown. */
export interface Packet {
  readonly family: Family;
  /** Whether DNAT has changed the packet's destination. */
  readonly translated: boolean;
  readonly source?: readonly number[];
  readonly destination?: readonly number[];
  readonly protocol?: number;
  readonly port?: number;
  readonly in?: { readonly name: string; readonly index: number };
  readonly out?: { readonly name: string; readonly index: number };
}

/** Whether a rule matches. It is undefined if that depends on something unknown. */
export type Match = boolean | undefined;

export interface FirewallRule {
  /** Only nftables rules have a handle. */
  readonly handle?: number;
  matches(packet: Packet): Match;
  /** A reject counts as a drop. */
  readonly verdict?: "accept" | "drop" | "return" | "jump" | "goto";
  /** The chain that a jump or goto leads to. */
  readonly target?: string;
}

export interface FirewallChain {
  readonly name: string;
  /** Present on base chains, which iptables calls built-in chains. */
  readonly base?: { readonly hook?: Hook; readonly policy: "accept" | "drop" };
  readonly rules: FirewallRule[];
}

/** The only TCP flag that is set in a connection's first packet. */
export const SYN = 2;

export function allOf(matches: readonly Match[]): Match {
  if (matches.includes(false)) return false;
  return matches.includes(undefined) ? undefined : true;
}

export function invertedIf(inverted: number | boolean, match: Match): Match {
  return match === undefined ? undefined : match !== Boolean(inverted);
}

/** Pads the name with zeros to IFNAMSIZ, which is how the kernel compares it. */
export function interfaceNameBytes(name: string): number[] {
  const bytes = new Uint8Array(16);
  new TextEncoder().encodeInto(name, bytes);
  return [...bytes];
}
