/** Recognises pods' traffic, and marks the connections that must be masqueraded. */
import { type Family, inFamily, mayHairpin, type NodeContext } from "../../model/mod.ts";
import { type Backend, FIELD_SEPARATOR } from "../../select/mod.ts";
import * as nft from "../json.ts";
import { HAIRPINS } from "../names.ts";
import type { Element } from "../parts.ts";

/** Returns the pod CIDRs, if `detectLocalMode` recognises pods by their address. */
export function podRanges(family: Family, { settings, podCIDRs }: NodeContext): string[] {
  const detection = settings.podDetection;
  if (detection.mode === "ClusterCIDR") return inFamily(family, detection.cidrs);
  return detection.mode === "NodeCIDR" ? inFamily(family, podCIDRs) : [];
}

/** Returns the comparisons that identify a pod's packet. Any one is enough. There may be none. */
export function podSigns(
  family: Family,
  context: NodeContext,
): nft.Sides[] {
  const detection = context.settings.podDetection;
  if (detection.mode === "BridgeInterface") return [[nft.iifname, detection.name]];
  if (detection.mode === "InterfaceNamePrefix") return [[nft.iifname, `${detection.prefix}*`]];
  return podRanges(family, context).map((range) => [nft.saddr(family), nft.prefix(range)]);
}

export function masqueradeMark({ settings }: NodeContext): number {
  return 2 ** settings.masqueradeBit;
}

/** `meta mark set meta mark | 0x4000` */
export function markForMasquerade(context: NodeContext): nft.Statement {
  return nft.setMark({ "|": [nft.mark, masqueradeMark(context)] });
}

/**
 * Returns `hairpins` elements for the backends that could be sent their own connections. Without
 * masquerade, such a pod would get a packet from its own address and never reply through the node.
 */
export function hairpinsOf(backends: readonly Backend[], context: NodeContext): Element[] {
  return backends.filter(({ endpoint }) => mayHairpin(endpoint, context))
    .map(({ address }) => ({ set: HAIRPINS, key: address + FIELD_SEPARATOR + address }));
}
