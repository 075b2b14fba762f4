/** What the node knows better than the cluster, about some pods and some addresses. */

import {
  type ClusterState,
  distinct,
  type Endpoint,
  type Host,
  type NodeContext,
  runsHere,
  sameJson,
} from "../model/mod.ts";

/** Why a pod's listed address may lead to another pod, or to none. */
export type Doubt = "reboot" | "no sandbox" | "address taken" | "node silent" | "peer rebooted";

/** Under the pod's `podKey`. */
export interface PodOverride {
  /** Where it is now. */
  readonly address?: string;
  /** It gets nothing, even as a last resort. False lifts an earlier override's doubt. */
  readonly unconfirmed?: Doubt | false;
  /** TCP ports on which it has not begun to listen since its restart. */
  readonly silentPorts?: readonly number[];
  /** None of them has, which is taken to hold for UDP and SCTP too. */
  readonly isSilent?: boolean;
  /** The Services for which the cluster wrote it off out of the node's hearing. */
  readonly heldFor?: readonly string[];
  /** Its hold is from an earlier boot, and so is the address that the cluster lists. */
  readonly predatesBoot?: boolean;
}

/** Under the address that was probed, whichever pod has it. */
export interface Verdict {
  /** TCP ports that fail their probes. */
  readonly deadPorts?: readonly number[];
  /** No TCP port answers any more, which is taken to hold for UDP and SCTP too. */
  readonly isDead?: boolean;
  /** None ever has, so a network policy may be all that is wrong. */
  readonly neverAnswered?: boolean;
}

export interface Override extends PodOverride, Verdict {
  /** A held pod's own verdict, which bears on its hold alone. */
  readonly asHeld?: Verdict;
}

/** A change makes a new map. */
export type Overrides = ReadonlyMap<string, Override>;

export const NO_OVERRIDES: Overrides = new Map();

/** The listed address alone would not do: after a swap, two pods are listed at one for a while. */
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

/** The listed addresses of the endpoints that the two may treat differently. */
export function changedAddresses(before: Overrides, after: Overrides): string[] {
  if (before === after) return [];
  const changed = new Set(
    [...before.keys(), ...after.keys()].filter((key) => !sameJson(before.get(key), after.get(key))),
  );
  const movedThere = [...after].filter(([, { address }]) => address && changed.has(address));
  return distinct([...changed, ...movedThere.map(([key]) => key)].map((key) => key.split(" ")[0]));
}

/**
 * After a reboot this node's pods may have swapped addresses. Those on its own network have not.
 * `among` narrows it to the endpoints whose addresses nobody has confirmed since.
 */
export function unconfirmedLocalPods(
  state: ClusterState,
  context: NodeContext,
  host: Host,
  among: Iterable<Endpoint> = state.slices.values().flatMap(({ endpoints }) => endpoints),
): Overrides {
  const held = Iterator.from(among)
    .filter((each) => runsHere(each, context) && !host.addresses.includes(each.address));
  return new Map(held.map((each) => [podKey(each), { unconfirmed: "reboot" }]));
}
