import { VIP_TABLE_PREFIX } from "../../nft/mod.ts";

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
