/** What the agent's last run left in the kernel: adopted if it is still wanted, or else removed. */
import type { Inheritance } from "../../rules/vip/mod.ts";
import { deletionOf, listVipTables, readInheritances } from "../../rules/vip/tables/mod.ts";
import type { Dataplane } from "../dataplane/dataplane.ts";
import { setSolicitedGroups } from "../linux/net/neighbours.ts";
import { listVipAddresses, removeVipAddress } from "../linux/net/vip_addresses.ts";
import { describeError, log } from "../log/mod.ts";

export function inheritancesOn(dataplane: Dataplane, index: number): Map<string, Inheritance> {
  const found = readInheritances(dataplane, index);
  for (const each of listVipAddresses()) {
    if (each.index === index) found.set(each.address, { isActive: true });
  }
  return found;
}

/** Leaves the tables of the interfaces that are in use, which have been rewritten by now. */
export async function removeLeftovers(
  dataplane: Dataplane,
  isInUse: (index: number) => boolean = () => false,
): Promise<void> {
  try {
    listVipAddresses().forEach(removeVipAddress);
    const tables = listVipTables(dataplane).filter(({ index }) => !isInUse(index));
    if (tables.length) await dataplane.apply(tables.map(deletionOf));
    for (const { index } of tables) if (!isInUse(index)) setSolicitedGroups(index, []);
  } catch (error) {
    log.error(
      `Cannot remove the last run's VIPs: ${
        describeError(error)
      }. Stop the agent, and run edgeproxy cleanup`,
    );
  }
}
