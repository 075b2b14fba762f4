/**
 * Lists every program's rules, and the node's addresses and routes, as text. The node need not have
 * nft, iptables or ip. The rules need NET_ADMIN.
 */
import { tableLines } from "../../../rules/diagnose/listing.ts";
import { FAMILIES, type Family } from "../../../rules/model/mod.ts";
import { requireNetAdmin } from "../../linux/capabilities.ts";
import { legacyTableNames, openLegacyTable } from "../../linux/firewall/legacy_iptables.ts";
import { listAddresses } from "../../linux/net/addresses.ts";
import { listLinks } from "../../linux/net/links.ts";
import { listRoutes } from "../../linux/net/routes.ts";
import { readAllTables } from "../../linux/nftables/listing.ts";
import { runProgram } from "../../linux/programs.ts";
import { KernelFiles } from "../../linux/sysctl.ts";

const ROUTE_TABLES: Record<number, string> = { 254: "main", 255: "local" };

export function nftablesLines(): string[] {
  requireNetAdmin();
  return Array.from(readAllTables(), tableLines).flat();
}

export async function legacyText(signal?: AbortSignal): Promise<string> {
  requireNetAdmin();
  let text = "";
  for (const family of FAMILIES) {
    for (const table of legacyTableNames(new KernelFiles(), family)) {
      const program = `${family}tables-legacy-save`;
      const { output, failure } = await runProgram(program, ["-c", "-t", table], "", signal);
      text += failure
        ? `# Without the matches' details: ${failure}\n${outline(family, table)}`
        : output;
    }
  }
  return text || "# iptables-legacy has no table\n";
}

/** Lists a table without iptables, which needs NET_RAW too. The agent's container may lack that. */
function outline(family: Family, table: string): string {
  const lines = openLegacyTable(family, table).flatMap(({ name, base, describe }) => [
    `:${name} ${base?.policy.toUpperCase() ?? "-"}`,
    ...describe().map((rule) => `-A ${name} ${rule}`),
  ]);
  return `*${table} (${family})\n${lines.join("\n")}\n`;
}

export function addressesText(): string {
  const [links, addresses] = [listLinks(), Map.groupBy(listAddresses(), ({ index }) => index)];
  return links.flatMap(({ index, name, kind, up, running, mac, master }) => [
    line(`${index}: ${name} ${running ? "up" : up ? "no-carrier" : "down"}`, {
      type: kind,
      ether: mac,
      master: links.find((each) => each.index === master)?.name,
    }),
    ...(addresses.get(index) ?? []).map(({ address, prefixLength, isVip }) =>
      `    ${address}/${prefixLength}${isVip ? " announced" : ""}\n`
    ),
  ]).join("");
}

export function routesText(): string {
  const names = new Map<number | undefined, string>(
    listLinks().map(({ index, name }) => [index, name]),
  );
  return FAMILIES.flatMap((family) => listRoutes(family)).map((route) =>
    line(`${route.type === "unicast" ? "" : `${route.type} `}${route.cidr}`, {
      via: route.isMultipath ? "several" : route.gateway,
      dev: names.get(route.index),
      table: ROUTE_TABLES[route.table] ?? route.table,
      src: route.source,
      metric: route.metric,
    })
  ).join("");
}

function line(start: string, fields: Record<string, string | number | undefined>): string {
  const given = Object.entries(fields).filter(([, value]) => value);
  return `${[start, ...given.flat()].join(" ")}\n`;
}
