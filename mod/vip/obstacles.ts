/** What keeps this node out of the election for an address. */
import { type Problem, reservationOf } from "../../rules/model/mod.ts";
import type { Ruleset } from "../../rules/nft/mod.ts";
import { hasCapability } from "../linux/capabilities.ts";
import { describeError } from "../log/mod.ts";
import type { Surroundings } from "./host_network.ts";

export const MAX_ADDRESSES = 1024;

export type Obstacle = Omit<Problem, "service">;

/** `place` counts from the oldest Service's address. */
export function obstacleTo(
  address: string,
  place: number,
  { state, context: { lan } }: Ruleset,
  { routers }: Surroundings,
): Obstacle | undefined {
  // These two may be switched off just now, and would find their address taken.
  const node = state.nodes.values().find(({ addresses }) => addresses.includes(address));
  const owner = lan && reservationOf(address, lan) ||
    node && `the own address of the node ${node.key}` ||
    routers.has(address) && "the address of a router or node that this node has a route through";
  if (owner) {
    const message = `${address} is not announced, since it is ${owner}: give the Service another`;
    return { reason: "AddressInUse", message };
  }
  if (place < MAX_ADDRESSES) return undefined;
  const why = `older Services have all ${MAX_ADDRESSES} addresses that a node announces`;
  return notAnnounced(address, `${why}: let Services share an address`);
}

export function linkIsDown(address: string, name: string): Obstacle {
  return notAnnounced(address, `${name} has no link: check its cable and its switch`);
}

export function failureToOpen(address: string, name: string, error: unknown): Obstacle {
  const cause = hasCapability("NET_RAW")
    ? `${name} cannot be used (${describeError(error)})`
    : "the agent lacks NET_RAW";
  return notAnnounced(address, `${cause}. ${GRANT_NET_RAW}`);
}

export function notAnnounced(address: string, why: string): Obstacle {
  return { reason: "NotAnnounced", message: `${address} is not announced here, since ${why}` };
}

export function inDoubt(failure: string): Obstacle {
  const message = `Announcing fails here (${failure}), and is retried: see edgeproxy doctor`;
  return { reason: "NotAnnounced", message };
}

export const GRANT_NET_RAW = "Allow it NET_RAW and packet sockets, with the kustomize component " +
  "announce or the systemd drop-in announce.conf";
