/** Finds what kube-proxy has left in the kernel, with NET_ADMIN alone and no other program. */
import { FAMILIES, type Family } from "../../../rules/model/mod.ts";
import { legacyTableNames, readLegacyTable } from "../../kernel/legacy_iptables.ts";
import { IPVS_INTERFACE, listLinks } from "../../kernel/links.ts";
import { FAMILY_NUMBERS } from "../../kernel/netlink/socket.ts";
import { listChainNames, listTables } from "../../kernel/nftables/dump.ts";
import type { KernelFiles } from "../../kernel/sysctl.ts";
import type { Finding } from "../finding.ts";
import { NFTABLES_TABLE, TELLTALE_CHAIN } from "./kube_proxy_names.ts";

export function checkLeftovers(files: KernelFiles): Finding {
  const check = "kube-proxy";
  const found = backEndsWithLeftovers(files);
  if (!found.length) return { check, status: "ok", message: "None of kube-proxy's rules are left" };
  return {
    check,
    status: "warning",
    message: `kube-proxy's rules are still in the kernel (${found.join(", ")}). edgeproxy ` +
      "translates first, but they can still filter traffic and serve deleted Services",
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

function backEndsWithLeftovers(files: KernelFiles): string[] {
  // The filter table is far the smaller, so nat is read only where filter shows nothing.
  const inAnyTable = (has: (family: Family, table: string) => boolean): boolean =>
    ["filter", "nat"].some((table) => FAMILIES.some((family) => has(family, table)));
  const found = {
    "nftables": FAMILIES.some((family) => hasTable(family, NFTABLES_TABLE)),
    "iptables-nft": inAnyTable((family, table) =>
      hasTable(family, table) &&
      listChainNames(FAMILY_NUMBERS[family], table).includes(TELLTALE_CHAIN)
    ),
    "iptables-legacy": inAnyTable((family, table) =>
      legacyTableNames(files, family).includes(table) &&
      readLegacyTable(family, table).some(({ name }) => name === TELLTALE_CHAIN)
    ),
    "IPVS": hasIpvsInterface(),
  };
  return Object.entries(found).filter(([, present]) => present).map(([name]) => name);
}
