/** The names of the maps that hold frontends' endpoints, a slot each. */
import type { Scope } from "./keys.ts";
import { SPARE } from "./names.ts";

/** Every map adds to the cost of every commit, so a longer list gets a chain of its own. */
export const MOST_SLOTS = 128;

/** Each has maps of its own. */
export interface EndpointList {
  readonly scope: Scope;
  /** The second list of a frontend whose outside clients get local endpoints only. */
  readonly local: boolean;
  readonly spare?: boolean;
}

export interface MapNames {
  readonly prefix: string;
  readonly onePort: string;
  readonly address: readonly string[];
  readonly port: readonly string[];
  readonly token: readonly string[];
}

/** Made once, since a load names a map for every endpoint. */
const MAP_NAMES: MapNames[] = [];

export function mapNames({ scope, local, spare }: EndpointList): MapNames {
  const isNodePort = scope === "nodePort";
  return MAP_NAMES[(spare ? 4 : 0) + (isNodePort ? 2 : 0) + Number(local)] ??= namesAfter(
    `${spare ? SPARE : ""}${isNodePort ? "node-port-" : ""}${local ? "local-" : ""}`,
  );
}

function namesAfter(prefix: string): MapNames {
  const perSlot = (what: string): string[] =>
    Array.from({ length: MOST_SLOTS }, (_, i) => `${prefix}${what}-${i}`);
  const [address, port, token] = ["address", "port", "token"].map(perSlot);
  return { prefix, onePort: `${prefix}port`, address, port, token };
}

export interface SlotMap {
  /** The same for all maps of one list of endpoints. */
  readonly list: string;
  readonly local: boolean;
  readonly holds: string;
  /** Absent for the port that all slots share. */
  readonly slot?: number;
}

/** Undefined for a set that holds neither endpoints' addresses nor their ports. */
export function slotMapOf(name: string): SlotMap | undefined {
  const match = /^(.*)(address|port)(?:-(\d+))?$/.exec(name);
  if (!match) return undefined;
  const [, list, holds, slot] = match;
  return { list, local: list.endsWith("local-"), holds, slot: slot ? Number(slot) : undefined };
}
