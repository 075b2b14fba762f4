/** Finds the tables of the VIPs in the kernel, and reads them. They outlast the agent. */
import { FAMILIES } from "../../model/mod.ts";
import type { Command, TableFamily } from "../../nft/json.ts";
import { type KernelSet, VIP_TABLE_PREFIX } from "../../nft/mod.ts";
import { TABLE_FAMILY_NUMBERS } from "../../nft/netlink/constants.ts";
import type { Inheritance } from "../election.ts";
import { tableNameOf } from "./link.ts";
import { ANSWERED } from "./responder.ts";
import { MOVED, PREDECESSORS } from "./traffic.ts";

export interface TableReader {
  /** Lists every program's tables. `family` is an NFPROTO_ number. */
  listTables(): { readonly family: number; readonly name: string }[];
  /** Reads a small set or map of any table. Returns no elements if it is missing. */
  elementsOf(family: TableFamily, table: string, set: string): KernelSet["elements"];
}

export interface VipTable {
  readonly family: TableFamily;
  readonly name: string;
  /** The index of the table's interface. */
  readonly index: number;
}

const NAME = new RegExp(`^${VIP_TABLE_PREFIX}(\\d+)$`);

export function listVipTables(kernel: TableReader): VipTable[] {
  return kernel.listTables().flatMap(({ family: number, name }) => {
    const family = ([...FAMILIES, "netdev"] as const).find((each) =>
      TABLE_FAMILY_NUMBERS[each] === number
    );
    const index = NAME.exec(name)?.[1];
    return family && index ? { family, name, index: Number(index) } : [];
  });
}

export function deletionOf({ family, name }: VipTable): Command {
  return { delete: { table: { family, name } } };
}

/** The VIPs that the kernel answers for on an interface. */
export function answeredVips(kernel: TableReader, index: number): string[] {
  return FAMILIES.flatMap((
    family,
  ) => [...kernel.elementsOf("netdev", tableNameOf(index), ANSWERED[family]).keys()]);
}

export function readInheritances(kernel: TableReader, index: number): Map<string, Inheritance> {
  const found = new Map<string, Inheritance>(
    answeredVips(kernel, index).map((vip) => [vip, { isActive: true }]),
  );
  for (const family of FAMILIES) {
    const predecessors = kernel.elementsOf(family, tableNameOf(index), PREDECESSORS);
    for (const vip of kernel.elementsOf(family, tableNameOf(index), MOVED).keys()) {
      found.set(vip, {
        isActive: found.has(vip),
        hasMoved: true,
        predecessor: predecessors.get(vip),
      });
    }
  }
  return found;
}
