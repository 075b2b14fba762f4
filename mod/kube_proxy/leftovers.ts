/** Finds what kube-proxy has left in the kernel. It needs NET_ADMIN, but no other program. */
import { FAMILIES, type Family } from "../../rules/model/mod.ts";
import { FAMILY_NUMBERS } from "../../rules/netlink/message.ts";
import {
  legacyTableNames,
  legacyTableSize,
  openLegacyTable,
} from "../linux/firewall/legacy_iptables.ts";
import { findChain } from "../linux/firewall/reader.ts";
import { IPVS_INTERFACE, listLinks } from "../linux/net/links.ts";
import { hasTable } from "../linux/nftables/dump.ts";
import type { KernelFiles } from "../linux/sysctl.ts";
import type { Finding } from "../log/finding.ts";
import { MARKER_CHAIN, MARKER_TABLES, NFTABLES_TABLE } from "./names.ts";

/**
 * Results are cached by the table's size, since the agent checks repeatedly and a legacy table can
 * only be read whole.
 */
const legacyResults = new Map<string, { readonly size: number; readonly has: boolean }>();

export function checkLeftovers(files: KernelFiles): Finding {
  const check = "kube-proxy";
  const found = backEndsWithLeftovers(files);
  if (!found.length) return { check, status: "ok", message: "None of kube-proxy's rules are left" };
  return {
    check,
    status: "warning",
    message: `kube-proxy's rules are still in the kernel (${found.join(", ")}). edgeproxy ` +
      "translates first, but they can still filter traffic and serve deleted Services, and they " +
      "win while the agent is stopped",
    fix: "Stop kube-proxy, then run `edgeproxy cleanup --kube-proxy`",
  };
}

export function hasIpvsInterface(): boolean {
  return listLinks().some(({ name }) => name === IPVS_INTERFACE);
}

function hasLegacyMarker(family: Family, table: string): boolean {
  const [key, size] = [`${family} ${table}`, legacyTableSize(family, table)];
  const known = legacyResults.get(key);
  if (known?.size === size) return known.has;
  const has = openLegacyTable(family, table).some(({ name }) => name === MARKER_CHAIN);
  legacyResults.set(key, { size, has });
  return has;
}

function backEndsWithLeftovers(files: KernelFiles): string[] {
  const inAnyTable = (has: (family: Family, table: string) => boolean): boolean =>
    MARKER_TABLES.some((table) => FAMILIES.some((family) => has(family, table)));
  const found = {
    "nftables": FAMILIES.some((family) => hasTable(family, NFTABLES_TABLE)),
    "iptables-nft": inAnyTable((family, table) =>
      findChain(FAMILY_NUMBERS[family], table, MARKER_CHAIN) !== undefined
    ),
    "iptables-legacy": inAnyTable((family, table) =>
      legacyTableNames(files, family).includes(table) &&
      hasLegacyMarker(family, table)
    ),
    "IPVS": hasIpvsInterface(),
  };
  return Object.entries(found).filter(([, present]) => present).map(([name]) => name);
}
