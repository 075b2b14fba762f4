/** Checks that edgeproxy serves the Services before kube-proxy's rules are removed. */
import { FAMILIES, type Family, FAMILY_NAMES } from "../../rules/model/mod.ts";
import { FAMILY_NUMBERS } from "../../rules/netlink/message.ts";
import { CLUSTER_IPS, isLive, SUPERSEDED_IPS } from "../../rules/nft/mod.ts";
import { legacyTableNames, readLegacyTable } from "../linux/firewall/legacy_iptables.ts";
import type { FirewallChain } from "../linux/firewall/model.ts";
import { readForeignTable } from "../linux/firewall/nft_tables.ts";
import { hasElements, hasTable, listChainNames, readTable } from "../linux/nftables/dump.ts";
import { KernelFiles } from "../linux/sysctl.ts";
import type { Finding } from "../log/finding.ts";
import { NFTABLES_TABLE } from "./names.ts";

/**
 * Returns an error if the removal would leave Services unserved. Leftovers that serve nothing may
 * be removed, unless an agent is running that has no rules yet.
 */
export function checkSuccessor(agentRuns: boolean): Finding | undefined {
  const working = FAMILIES.filter((family) => {
    const table = readTable(family);
    // A stopped agent's rules do not take back the Services that kube-proxy has served since.
    return isLive(table) && !table?.dormant && table?.sets.get(CLUSTER_IPS)?.elements.size &&
      !hasElements(family, SUPERSEDED_IPS);
  });
  const orphaned = FAMILIES.filter((family) => !working.includes(family) && isServing(family));
  if (!orphaned.length && (working.length || !agentRuns)) return undefined;
  const families = orphaned.map((family) => `${FAMILY_NAMES[family]} `).join("or ");
  return {
    check: "cleanup",
    status: "error",
    message: `edgeproxy serves no ${families}Service on this node yet, so kube-proxy's rules ` +
      "are the only ones that work, and they stay",
    fix: "Start the agent, and wait until `edgeproxy status` shows its rules. Or add --force",
  };
}

function isServing(family: Family): boolean {
  const number = FAMILY_NUMBERS[family];
  return listChainNames(number, NFTABLES_TABLE).some((name) => name.startsWith("service-")) ||
    hasTable(family, "nat") && readForeignTable(number, "nat").some(leadsToEndpoint) ||
    legacyTableNames(new KernelFiles(), family).includes("nat") &&
      readLegacyTable(family, "nat").some(leadsToEndpoint);
}

/**
 * An endpoint's chain has a DNAT rule, which is decoded as a rule with no verdict. KUBE-NODE-PORT
 * shows IPVS mode, whose servers would survive the removal but lose the masquerade that they need.
 */
function leadsToEndpoint({ name, rules }: FirewallChain): boolean {
  return name === "KUBE-NODE-PORT" ||
    name.startsWith("KUBE-SEP-") && rules.some(({ verdict }) => !verdict);
}
