/** Finds what kube-proxy has left in the kernel, with NET_ADMIN alone and no other program. */
import { FAMILIES, type Family } from "../../../rules/model/mod.ts";
import { FAMILY_NUMBERS } from "../../../rules/netlink/message.ts";
import {
  legacyTableNames,
  legacyTableSize,
  openLegacyTable,
} from "../../kernel/legacy_iptables.ts";
import { IPVS_INTERFACE, listLinks } from "../../kernel/links.ts";
import { listTables } from "../../kernel/nftables/dump.ts";
import { findChain } from "../../kernel/nftables/firewall_reader.ts";
import type { KernelFiles } from "../../kernel/sysctl.ts";
import type { Finding } from "../finding.ts";
import { NFTABLES_TABLE, TELLTALE_CHAIN, TELLTALE_TABLES } from "./kube_proxy_names.ts";

/** The agent asks again and again, and a legacy table can only be read whole. */
const legacyAnswers = new Map<string, { readonly size: number; readonly has: boolean }>();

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
    mend: "Stop kube-proxy, then run `edgeproxy cleanup --kube-proxy`",
  };
}

export function hasTable(family: Family, name: string): boolean {
  return listTables().some((table) =>
    table.family === FAMILY_NUMBERS[family] && table.name === name
  );
}

export function hasIpvsInterface(): boolean {
  return listLinks().some(({ name }) => name === IPVS_INTERFACE);
}

function hasLegacyTelltale(family: Family, table: string): boolean {
  const [key, size] = [`${family} ${table}`, legacyTableSize(family, table)];
  const known = legacyAnswers.get(key);
  if (known?.size === size) return known.has;
  const has = openLegacyTable(family, table).some(({ name }) => name === TELLTALE_CHAIN);
  legacyAnswers.set(key, { size, has });
  return has;
}

function backEndsWithLeftovers(files: KernelFiles): string[] {
  const inAnyTable = (has: (family: Family, table: string) => boolean): boolean =>
    TELLTALE_TABLES.some((table) => FAMILIES.some((family) => has(family, table)));
  const found = {
    "nftables": FAMILIES.some((family) => hasTable(family, NFTABLES_TABLE)),
    "iptables-nft": inAnyTable((family, table) =>
      findChain(FAMILY_NUMBERS[family], table, TELLTALE_CHAIN) !== undefined
    ),
    "iptables-legacy": inAnyTable((family, table) =>
      legacyTableNames(files, family).includes(table) &&
      hasLegacyTelltale(family, table)
    ),
    "IPVS": hasIpvsInterface(),
  };
  return Object.entries(found).filter(([, present]) => present).map(([name]) => name);
}
