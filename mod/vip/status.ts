/** Turns a VIP's state machine into the status that the commands show. */
import { type ClusterState, familyOf } from "../../rules/model/mod.ts";
import { type OtherHost, VRRP_GROUPS } from "../../rules/vip/mod.ts";
import { type ActiveNode, nameOf, type VipStatus } from "../../rules/vip/status.ts";
import { noActiveNode, type Obstacle } from "./obstacles.ts";
import type { Segment } from "./segment.ts";
import type { WantedVip } from "./wanted.ts";

/** How long a host may answer for a VIP without advertising before it is reported as a conflict. */
const UNKNOWN_HOST_MS = 1500;
/** The same limit for a node that has advertised before, whose agent may be restarting or busy. */
const SILENT_NODE_MS = 15_000;
/** The same limit for a VIP with no active node, which another node may be about to take. */
const VACANT_MS = 5000;

export function vipStatusOf(
  { address, services, fitness }: WantedVip,
  obstacle: Obstacle | undefined,
  segment: Segment | undefined,
  state: ClusterState,
): VipStatus {
  const machine = segment?.election.machines.get(address);
  if (!segment || !machine) return { address, services, state: "blocked", problem: obstacle };
  const where = { address, services, interface: segment.link.name };
  if (machine.isActive) {
    const { node, mac } = segment;
    return { ...where, state: "held", holder: { node, address: segment.sourceFor(address), mac } };
  }
  const { other } = machine;
  if (other) {
    const holder = activeNodeOf(other, state);
    const problem = silentHostProblem(address, other, holder);
    return { ...where, state: other.advert ? "standby" : "blocked", holder, problem };
  }
  if (fitness !== "none") return { ...where, state: "electing" };
  const isLasting = performance.now() - machine.vacantSince >= VACANT_MS;
  return { ...where, state: "unheld", problem: isLasting ? noActiveNode(address) : undefined };
}

/** A filtering bridge cuts the node's name off an advertisement, so the Nodes are searched too. */
function activeNodeOf({ mac, advert }: OtherHost, { nodes }: ClusterState): ActiveNode {
  if (!advert) return { mac };
  const { source: address } = advert;
  const node = advert.node ?? nodes.values().find((each) => each.addresses.includes(address))?.key;
  return { node, address, mac };
}

function silentHostProblem(
  address: string,
  other: OtherHost,
  holder: ActiveNode,
): Obstacle | undefined {
  const { advert, answeredAt, silentSince } = other;
  if (answeredAt - silentSince < (advert ? SILENT_NODE_MS : UNKNOWN_HOST_MS)) return undefined;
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
