/** Overrides: what the node knows about a pod or an address that the cluster does not report. */

import {
  type ClusterState,
  distinct,
  type Endpoint,
  type Host,
  type NodeContext,
  runsHere,
  sameJson,
} from "../model/mod.ts";

/** Why a pod is unconfirmed: its listed address may lead to another pod, or to none. */
export type UnconfirmedReason =
  | "reboot"
  | "no sandbox"
  | "address taken"
  | "node silent"
  | "peer rebooted";

/** A peer that does not answer is `down`. One that keeps coming and going is `flapping`. */
export type NodeFault = "down" | "flapping";

/** An override for one pod, stored under its `podKey`. */
export interface PodOverride {
  /** The pod's current address. */
  readonly address?: string;
  /** The pod gets no traffic, even as a last resort. False cancels this in an earlier override. */
  readonly unconfirmed?: UnconfirmedReason | false;
  /** The pod gets no traffic if its node is down, and only as a last resort if it is flapping. */
  readonly node?: NodeFault;
  /** The TCP ports on which the pod has not begun to listen since its restart. */
  readonly silentPorts?: readonly number[];
  /** The pod listens on none of its TCP ports, so its UDP and SCTP ports count as closed too. */
  readonly isSilent?: boolean;
  /** The Services that hold the pod, which was marked unready while its node was unreachable. */
  readonly heldFor?: readonly string[];
  /** The hold dates from an earlier boot, and so does the address that the cluster lists. */
  readonly predatesBoot?: boolean;
}

/** The result of probes, stored under the probed address whichever pod has it. */
export interface Verdict {
  /** The TCP ports that fail their probes. */
  readonly deadPorts?: readonly number[];
  /** No TCP port answers, so the UDP and SCTP ports count as dead too. */
  readonly isDead?: boolean;
  /** No port has ever answered, so a network policy may be blocking the probes. */
  readonly neverAnswered?: boolean;
}

export interface Override extends PodOverride, Verdict {
  /** The result of probing a held pod. It affects only the Services in which the pod is held. */
  readonly asHeld?: Verdict;
  /** The DNS Service whose queries this address fails to answer. Other Services still use it. */
  readonly failsQueriesOf?: string;
}

/** The map is never modified: a change makes a new one. */
export type Overrides = ReadonlyMap<string, Override>;

export const NO_OVERRIDES: Overrides = new Map();

/** Includes the UID, because after pods swap addresses two are briefly listed at the same one. */
export function podKey({ address, uid }: Pick<Endpoint, "address" | "uid">): string {
  return uid ? `${address} ${uid}` : address;
}

export function mergeOverrides(all: readonly Overrides[]): Overrides {
  const filled = all.filter(({ size }) => size);
  if (filled.length < 2) return filled[0] ?? NO_OVERRIDES;
  const merged = new Map<string, Override>();
  for (const [key, override] of filled.flatMap((each) => [...each])) {
    merged.set(key, { ...merged.get(key), ...override });
  }
  return merged;
}

/** Returns the listed addresses of the endpoints whose overrides may differ between the maps. */
export function changedAddresses(before: Overrides, after: Overrides): string[] {
  if (before === after) return [];
  const changed = new Set(
    [...before.keys(), ...after.keys()].filter((key) => !sameJson(before.get(key), after.get(key))),
  );
  const movedThere = [...after].filter(([, { address }]) => address && changed.has(address));
  return distinct([...changed, ...movedThere.map(([key]) => key)].map((key) => key.split(" ")[0]));
}

/**
 * Marks this node's pods as unconfirmed, since they may have swapped addresses in a reboot. Pods on
 * the host's network cannot have. `among` limits this to endpoints that are not yet confirmed.
 */
export function unconfirmedLocalPods(
  state: ClusterState,
  context: NodeContext,
  host: Host,
  among: Iterable<Endpoint> = state.slices.values().flatMap(({ endpoints }) => endpoints),
): Overrides {
  const local = Iterator.from(among)
    .filter((each) => runsHere(each, context) && !host.addresses.includes(each.address));
  return new Map(local.map((each) => [podKey(each), { unconfirmed: "reboot" }]));
}
