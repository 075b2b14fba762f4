/** Finds the tables of the VIPs in the kernel, and reads them. They outlast the agent. */
import { FAMILIES } from "../../../rules/model/mod.ts";
import type { Command, TableFamily } from "../../../rules/nft/json.ts";
import { VIP_TABLE_PREFIX } from "../../../rules/nft/mod.ts";
import { TABLE_FAMILY_NUMBERS } from "../../../rules/nft/netlink/constants.ts";
import type { Inheritance } from "../../../rules/vip/mod.ts";
import { ANSWERED, MOVED, PREDECESSORS, tableNameOf } from "../../../rules/vip/tables/mod.ts";
import { elementsOf, listTables } from "./dump.ts";

export interface VipTable {
  readonly family: TableFamily;
  readonly name: string;
  /** The index of the table's interface. */
  readonly index: number;
}

const NAME = new RegExp(`^${VIP_TABLE_PREFIX}(\\d+)$`);

export function listVipTables(): VipTable[] {
  return listTables().flatMap(({ family: number, name }) => {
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
export function answeredVips(index: number): string[] {
  return FAMILIES.flatMap((
    family,
  ) => [...elementsOf("netdev", tableNameOf(index), ANSWERED[family]).keys()]);
}

export function readInheritances(index: number): Map<string, Inheritance> {
  const found = new Map<string, Inheritance>(
    answeredVips(index).map((vip) => [vip, { isActive: true }]),
  );
  for (const family of FAMILIES) {
    const predecessors = elementsOf(family, tableNameOf(index), PREDECESSORS);
    for (const vip of elementsOf(family, tableNameOf(index), MOVED).keys()) {
      found.set(vip, {
        isActive: found.has(vip),
        hasMoved: true,
        predecessor: predecessors.get(vip),
      });
    }
  }
  return found;
}
