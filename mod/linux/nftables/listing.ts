/** Reads every program's tables in full, for `edgeproxy report`. */
import type { ListedTable } from "../../../rules/diagnose/listing.ts";
import { attribute, attributeList, attributes } from "../../../rules/netlink/message.ts";
import { ElementsAttr, Get, TABLE_NAME } from "../../../rules/nft/netlink/constants.ts";
import { readLayout } from "../../../rules/nft/netlink/sets.ts";
import { dumpAll, dumpChains, dumpRules, listTables, setSelector } from "./dump.ts";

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
        // Copy the bytes, since the socket reuses its buffer.
        elements: dumpAll(
          Get.ELEMENTS,
          family,
          setSelector(name, set.name),
          (message) =>
            attributeList(message[ElementsAttr.LIST]?.slice()).map((each) => attributes(each)),
        ).flat(),
      })),
    };
  }
}
