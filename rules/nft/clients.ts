/** Telling pods from outside clients, and asking for a connection to be masqueraded. */
import { type Family, inFamily, type NodeContext } from "../model/mod.ts";
import * as nft from "./json.ts";

/** The ranges that pods have, where pods are told by their address. */
export function podRanges(family: Family, { settings, podCIDRs }: NodeContext): string[] {
  const detection = settings.podDetection;
  if (detection.mode === "ClusterCIDR") return inFamily(family, detection.cidrs);
  return detection.mode === "NodeCIDR" ? inFamily(family, podCIDRs) : [];
}

/** A pod's packet has one of these values. Empty where pods cannot be told from other clients. */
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
