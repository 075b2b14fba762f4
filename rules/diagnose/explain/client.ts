/** Works out whether the rules treat a client as the node, a pod or an outside client. */
import { anyContains, cidrContains, familyOf, inFamily, isLoopback } from "../../model/address.ts";
import type { NodeContext } from "../../model/mod.ts";
import { FAMILY_NAMES } from "../../model/objects.ts";
import { podRanges, podSigns } from "../../nft/mod.ts";
import { listed } from "../words.ts";
import type { Connection, Machine } from "./types.ts";

export interface Client {
  /**
   * This is absent only for the node itself, if its routes are unknown and it has no primary
   * address.
   */
  readonly address?: string;
  readonly isNode: boolean;
  /**
   * The rules treat the client as a pod. They do so for the node too, if it sends from the pod
   * range.
   */
  readonly countsAsPod: boolean;
  /** This is false if the settings give no way to recognise pods of this family. */
  readonly podsAreKnown: boolean;
  readonly text: string;
}

export function isOwnAddress(address: string, context: NodeContext, { routeTo }: Machine): boolean {
  if (isLoopback(address)) return true;
  if (routeTo) return routeTo(address)?.own === true;
  return [...context.primaryAddresses, ...context.nodePortAddresses].includes(address);
}

export function identifyClient(
  connection: Connection,
  context: NodeContext,
  machine: Machine,
): Client {
  const { from } = connection;
  const family = familyOf(connection.address);
  const podsAreKnown = podSigns(family, context).length > 0;

  if (from === "node" || isOwnAddress(from, context, machine)) {
    const [address, how] = from === "node"
      ? nodeSource(connection.address, context, machine)
      : [from, ""];
    const inPodRange = address !== undefined && anyContains(podRanges(family, context), address);
    const text = `This node${address ? `, from ${address}${how}` : ""}.` +
      (inPodRange ? " That address is in the pod range, so the rules treat it as a pod." : "");
    return { address, isNode: true, countsAsPod: inPodRange, podsAreKnown, text };
  }
  const [isPod, why] = detectPod(from, context, machine);
  const here = inFamily(family, context.podCIDRs);
  const elsewhere = isPod && context.settings.podDetection.mode === "ClusterCIDR" && here.length &&
    !anyContains(here, from) && machine.routeTo?.(from)?.viaGateway !== false;
  const caveat = " It seems to be on another node, whose proxy sees its connections first. " +
    "The rest applies to a connection that reaches this node.";
  const text = elsewhere ? why + caveat : why;
  return { address: from, isNode: false, countsAsPod: isPod, podsAreKnown, text };
}

function nodeSource(
  destination: string,
  context: NodeContext,
  machine: Machine,
): [address: string | undefined, how: string] {
  if (machine.routeTo) return [machine.routeTo(destination)?.source, " by its routes"];
  if (isOwnAddress(destination, context, machine)) return [destination, ""];
  const [primary] = inFamily(familyOf(destination), context.primaryAddresses);
  return [primary, " (assumed: its routes may choose another address)"];
}

function detectPod(
  address: string,
  context: NodeContext,
  { routeTo }: Machine,
): [isPod: boolean, why: string] {
  const family = familyOf(address);
  const detection = context.settings.podDetection;
  const verdict = (isPod: boolean, why: string): [boolean, string] => [
    isPod,
    `${address} is ${isPod ? "a pod" : "an outside client"}: ${why}.`,
  ];

  if (detection.mode === "ClusterCIDR" || detection.mode === "NodeCIDR") {
    const setting = detection.mode === "NodeCIDR" ? "the Node's podCIDR" : "clusterCIDR";
    const ranges = podRanges(family, context);
    if (!ranges.length) {
      const lack = `${setting} has no ${FAMILY_NAMES[family]} range to recognise pods by`;
      return [false, `${address} may or may not be a pod: ${lack}.`];
    }
    const range = ranges.find((each) => cidrContains(each, address));
    if (range) return verdict(true, `it is in ${setting}, ${range}`);
    return verdict(false, `it is not in ${setting}, ${listed(ranges)}`);
  }

  const isBridge = detection.mode === "BridgeInterface";
  const pattern = isBridge ? detection.name : `${detection.prefix}*`;
  const rule = `pods are those that come in on ${pattern}`;
  const link = routeTo?.(address)?.interface;
  if (link !== undefined) {
    const isPod = isBridge ? link === detection.name : link.startsWith(detection.prefix);
    return verdict(isPod, `${rule}, and it is assumed to come in on ${link}, where its route goes`);
  }
  const isPod = anyContains(context.podCIDRs, address);
  const because = isPod ? "to, since it is in" : "not to, since it is outside";
  return verdict(isPod, `${rule}, and it is assumed ${because} the Node's podCIDR`);
}
