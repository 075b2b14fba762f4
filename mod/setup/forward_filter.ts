/** The rules that go in before setup turns forwarding on for a host with no cluster. */
import { type Family, FAMILY_NAMES } from "../../rules/model/mod.ts";
import { forwardFilter, forwardFilterCommands } from "../../rules/nft/forward_filter.ts";
import { buildChain, FORWARD_FILTER, sameRules } from "../../rules/nft/mod.ts";
import { bridgeNames } from "../linux/net/links.ts";
import { readTable } from "../linux/nftables/dump.ts";
import { nftables } from "../linux/nftables/writer.ts";
import { type Finding, reasonOf } from "../log/finding.ts";
import type { HostFacts } from "./host_facts.ts";
import type { Mode } from "./tunables.ts";

const check = "forwarding";

export async function prepareForwardFilter(
  { links }: HostFacts,
  family: Family,
  mode: Exclude<Mode, "inspect">,
): Promise<Finding> {
  const bridges = bridgeNames(links);
  const what = `${FAMILY_NAMES[family]} forwarding to Service traffic`;
  try {
    const held = readTable(family, false);
    const rules = held?.chains.get(FORWARD_FILTER)?.fingerprints ?? [];
    if (!held?.dormant && sameRules(buildChain(forwardFilter(bridges)), rules)) {
      return { check, status: "ok", message: `The chain ${FORWARD_FILTER} limits ${what}` };
    }
    if (mode === "plan") return { check, status: "planned", message: `Limit ${what}` };
    await nftables.apply(forwardFilterCommands(family, bridges));
    return { check, status: "changed", message: `Limited ${what}` };
  } catch (error) {
    return {
      check,
      status: "warning",
      message: `Cannot limit ${what}, so it is not turned on (${reasonOf(error)})`,
      fix: "See what `edgeproxy doctor` says of nftables, and run `edgeproxy setup` again",
    };
  }
}
