/** An election's state, in the words of the commands. */
import { type ClusterState, familyOf } from "../../rules/model/mod.ts";
import { type Claimant, VRRP_GROUPS } from "../../rules/vip/mod.ts";
import { type ActiveNode, nameOf, type VipStatus } from "../../rules/vip/status.ts";
import { notAnnounced, type Obstacle } from "./obstacles.ts";
import type { Segment } from "./segment.ts";
import type { WantedAddress } from "./wanted.ts";

/** How long a host may answer without advertising before that is reported. */
const STRANGER_MS = 1500;
/** The same for a node that has advertised, whose agent may be restarting or loading. */
const SILENT_NODE_MS = 15_000;

export function reportOn(
  { address, services, fitness }: WantedAddress,
  obstacle: Obstacle | undefined,
  segment: Segment | undefined,
  state: ClusterState,
): VipStatus {
  const candidacy = segment?.election.candidacies.get(address);
  if (!segment || !candidacy) return { address, services, state: "blocked", problem: obstacle };
  const where = { address, services, interface: segment.link.name };
  if (candidacy.isHeld) {
    const { node, mac } = segment;
    return { ...where, state: "held", holder: { node, address: segment.sourceFor(address), mac } };
  }
  const { other } = candidacy;
  if (other) {
    const holder = holderOf(other, state);
    const problem = silenceOf(address, other, holder);
    return { ...where, state: other.advert ? "standby" : "blocked", holder, problem };
  }
  const refusal = segment.refusals.get(address);
  if (!refusal) return { ...where, state: fitness === "none" ? "unheld" : "electing" };
  const why = `it cannot be added to ${segment.link.name} (${refusal}): see edgeproxy doctor`;
  return { ...where, state: "blocked", problem: notAnnounced(address, why) };
}

/** A bridge that filters cuts the name off an advertisement. */
function holderOf({ mac, advert }: Claimant, { nodes }: ClusterState): ActiveNode {
  if (!advert) return { mac };
  const { source: address } = advert;
  const node = advert.node ?? nodes.values().find((each) => each.addresses.includes(address))?.key;
  return { node, address, mac };
}

function silenceOf(address: string, other: Claimant, holder: ActiveNode): Obstacle | undefined {
  const { advert, answeredAt, silentSince } = other;
  if (answeredAt - silentSince < (advert ? SILENT_NODE_MS : STRANGER_MS)) return undefined;
  const filter = `let the switch pass VRRP's multicast, to ${VRRP_GROUPS[familyOf(address)]}`;
  return advert
    ? {
      reason: "NotAnnounced",
      message: `${nameOf(holder)} still answers for ${address}, but its advertisements have ` +
        `stopped: start its agent or, if that runs, ${filter}`,
    }
    : {
      reason: "AddressInUse",
      message: `Another host, ${other.mac}, already answers for ${address}, so this node leaves ` +
        `it alone: give the Service another address or, if that host is one of the nodes, ${filter}`,
    };
}
