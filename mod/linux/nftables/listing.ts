/** Every program's tables, whole, for a person to read. */
import type { ListedTable } from "../../../rules/diagnose/listing.ts";
import { attribute, attributeList, attributes } from "../../../rules/netlink/message.ts";
import { ElementsAttr, Get, TABLE_NAME } from "../../../rules/nft/netlink/constants.ts";
import { readLayout } from "../../../rules/nft/netlink/sets.ts";
import { dumpAll, dumpChains, dumpRules, listTables, namingSet } from "./dump.ts";

export function* readAllTables(): Generator<ListedTable> {
  for (const { family, name, dormant } of listTables()) {
    const sets = dumpAll(Get.SET, family, [attribute(TABLE_NAME, name)], readLayout);
    yield {
      family,
      name,
      dormant,
      chains: dumpChains(family, name),
      rules: dumpRules(family, name),
      sets: sets.map((set) => ({
        ...set,
        // A copy, since the socket's buffer is used again.
        elements: dumpAll(
          Get.ELEMENTS,
          family,
          namingSet(name, set.name),
          (message) =>
            attributeList(message[ElementsAttr.LIST]?.slice()).map((each) => attributes(each)),
        ).flat(),
      })),
    };
  }
}
