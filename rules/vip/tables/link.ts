/** What an interface's tables have in common. */
import { raw } from "../../nft/json.ts";
import { VIP_TABLE_PREFIX } from "../../nft/mod.ts";

/** IPv4's TTL, and IPv6's hop limit. */
export const HOP_LIMIT = { ip: raw("nh", 8, 1), ip6: raw("nh", 7, 1) };

/** An Ethernet interface that has VIPs. */
export interface VipLink {
  readonly index: number;
  readonly name: string;
  readonly mac: string;
}

/** The name has the index, since nft cannot load a table whose name has certain characters. */
export function tableNameOf(index: number): string {
  return VIP_TABLE_PREFIX + index;
}
