/**
 * The keys and names of the maps in which a frontend is looked up. Endpoint i of a frontend is an
 * element of the map `address-i`, its slot. Its port is in a separate map, since nft 1.0.6 crashes
 * on a JSON map whose value is a concatenation.
 */
import type { Family } from "../../model/mod.ts";
import * as nft from "../json.ts";
import { SPARE } from "../names.ts";
import type { SetSpec } from "../parts.ts";

export const FEWEST_SLOTS = 8;
/** Every map adds to the cost of every commit, so a longer list gets its own chain instead. */
export const MOST_SLOTS = 128;

/** NodePorts have their own maps, keyed without an address, since the node's may change. */
export type Scope = "address" | "nodePort";
export const SCOPES: readonly Scope[] = ["address", "nodePort"];

/**
 * A kind of endpoint list. Each kind has its own maps, because the kernel reads a whole map
 * whenever another chain starts to use it. With shared maps, adding the first Service of a rare
 * kind would cost a scan of every ordinary Service.
 */
export interface EndpointList {
  readonly scope: Scope;
  /** The second list of a frontend whose outside clients get local endpoints only. */
  readonly local?: boolean;
  readonly spare?: boolean;
  readonly sticky?: boolean;
  /** The endpoints' ports differ. */
  readonly mixed?: boolean;
}

/** The names of one kind of list's maps. Each array is indexed by slot. */
export interface MapNames {
  readonly prefix: string;
  readonly address: readonly string[];
  /** Unless the ports differ, one map serves all the slots that one chain tries. */
  readonly port: readonly string[];
  readonly token: readonly string[];
}

/** Caches the names, since a full load needs a map's name for every endpoint. */
const MAP_NAMES = new Map<string, MapNames>();

/** `ip daddr . meta l4proto . th dport`, or for a NodePort the same without the address. */
export function frontendKey(
  family: Family,
  scope: Scope,
  address: nft.Field = nft.daddr(family),
): nft.Concat {
  return scope === "address"
    ? nft.concat(address, nft.l4proto, nft.dport)
    : nft.concat(nft.l4proto, nft.dport);
}

export function keyedByFrontend(
  family: Family,
  scope: Scope,
  name: string,
  value?: nft.DataType,
): SetSpec {
  const port: nft.DataType[] = ["inet_proto", "inet_service"];
  return { name, key: scope === "address" ? [nft.addressType(family), ...port] : port, value };
}

export function mapNames({ scope, local, spare, sticky, mixed }: EndpointList): MapNames {
  const prefix = (spare ? SPARE : "") + (sticky ? "sticky-" : "") + (mixed ? "mixed-" : "") +
    (scope === "nodePort" ? "node-port-" : "") + (local ? "local-" : "");
  if (!MAP_NAMES.has(prefix)) MAP_NAMES.set(prefix, namesWithPrefix(prefix, mixed));
  return MAP_NAMES.get(prefix)!;
}

/** Returns the number of slots in the smallest pick chain that fits this many endpoints. */
export function slotsFor(endpoints: number): number {
  return Math.max(FEWEST_SLOTS, 2 ** Math.ceil(Math.log2(endpoints)));
}

function namesWithPrefix(prefix: string, mixed = false): MapNames {
  const perSlot = (name: (slot: number) => string): string[] =>
    Array.from({ length: MOST_SLOTS }, (_, i) => prefix + name(i));
  const sharedPort = (i: number): string =>
    i < FEWEST_SLOTS ? "port" : `port-from-${slotsFor(i + 1) / 2}`;
  return {
    prefix,
    address: perSlot((i) => `address-${i}`),
    port: perSlot((i) => mixed ? `port-${i}` : sharedPort(i)),
    token: perSlot((i) => `token-${i}`),
  };
}

export interface SlotMap {
  /** The prefix that all maps of one kind of list share. */
  readonly list: string;
  readonly local: boolean;
  readonly field: string;
  /** Absent for the `port` map, which several slots share. */
  readonly slot?: number;
}

/**
 * Parses the name of a map of endpoint addresses or ports. Returns undefined for other sets, and
 * for `port-from-8` and the like, which only repeat `port`.
 */
export function slotMapOf(name: string): SlotMap | undefined {
  const match = /^(.*)(address|port)(?:-(\d+))?$/.exec(name);
  if (!match) return undefined;
  const [, list, field, slot] = match;
  return { list, local: list.endsWith("local-"), field, slot: slot ? Number(slot) : undefined };
}
