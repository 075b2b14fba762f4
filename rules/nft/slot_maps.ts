/** The names of the maps that hold frontends' endpoints, a slot each. */
import type { Scope } from "./keys.ts";
import { SPARE } from "./names.ts";

export const FEWEST_SLOTS = 8;
/** Every map adds to the cost of every commit, so a longer list gets a chain of its own. */
export const MOST_SLOTS = 128;

/**
 * Each has maps of its own. The kernel reads a whole map whenever one more chain comes to use it,
 * so the first Service of a kind would otherwise pay for every ordinary one.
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

/** Each is by slot. */
export interface MapNames {
  readonly prefix: string;
  readonly address: readonly string[];
  /** Unless the ports differ, one map serves all the slots that one chain tries. */
  readonly port: readonly string[];
  readonly token: readonly string[];
}

/** Made once, since a load names a map for every endpoint. */
const MAP_NAMES = new Map<string, MapNames>();

export function mapNames({ scope, local, spare, sticky, mixed }: EndpointList): MapNames {
  const prefix = (spare ? SPARE : "") + (sticky ? "sticky-" : "") + (mixed ? "mixed-" : "") +
    (scope === "nodePort" ? "node-port-" : "") + (local ? "local-" : "");
  if (!MAP_NAMES.has(prefix)) MAP_NAMES.set(prefix, namesAfter(prefix, mixed));
  return MAP_NAMES.get(prefix)!;
}

/** The slots of the smallest chain that has room for so many endpoints. */
export function slotsFor(endpoints: number): number {
  return Math.max(FEWEST_SLOTS, 2 ** Math.ceil(Math.log2(endpoints)));
}

function namesAfter(prefix: string, mixed = false): MapNames {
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
  /** The same for all maps of one list of endpoints. */
  readonly list: string;
  readonly local: boolean;
  readonly holds: string;
  /** Absent for the port that all slots share. */
  readonly slot?: number;
}

/**
 * Undefined for a set that holds neither endpoints' addresses nor their ports, and for
 * `port-from-8` and the like, which only repeat `port`.
 */
export function slotMapOf(name: string): SlotMap | undefined {
  const match = /^(.*)(address|port)(?:-(\d+))?$/.exec(name);
  if (!match) return undefined;
  const [, list, holds, slot] = match;
  return { list, local: list.endsWith("local-"), holds, slot: slot ? Number(slot) : undefined };
}
