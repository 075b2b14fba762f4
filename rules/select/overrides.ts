/** What the node knows better than the cluster, about the pods at some addresses. */

import type { ClusterState, Host, NodeContext } from "../model/mod.ts";
import { distinct, runsHere, sameJson } from "../model/mod.ts";

export interface Override {
  /** Where the pod is now. */
  readonly address?: string;
  /** The address may have become another pod's, so it gets nothing, even as a last resort. */
  readonly heldBack?: boolean;
  /** TCP ports that fail their probes. */
  readonly deadPorts?: readonly number[];
  /** No TCP port answers any more, which is taken to hold for UDP and SCTP too. */
  readonly isDead?: boolean;
}

/** By the address that the cluster lists. A change makes a new map. */
export type Overrides = ReadonlyMap<string, Override>;

export const NO_OVERRIDES: Overrides = new Map();

export function mergeOverrides(all: readonly Overrides[]): Overrides {
  const filled = all.filter(({ size }) => size);
  if (filled.length < 2) return filled[0] ?? NO_OVERRIDES;
  const merged = new Map<string, Override>();
  for (const [address, override] of filled.flatMap((each) => [...each])) {
    merged.set(address, { ...merged.get(address), ...override });
  }
  return merged;
}

export function changedAddresses(before: Overrides, after: Overrides): string[] {
  if (before === after) return [];
  return distinct([...before.keys(), ...after.keys()])
    .filter((address) => !sameJson(before.get(address), after.get(address)));
}

/** After a reboot this node's pods may have swapped addresses. Those on its own network have not. */
export function holdLocalPods(state: ClusterState, context: NodeContext, host: Host): Overrides {
  const held = state.slices.values().flatMap(({ endpoints }) => endpoints)
    .filter((each) => runsHere(each, context) && !host.addresses.includes(each.address));
  return new Map(held.map(({ address }) => [address, { heldBack: true }]));
}
