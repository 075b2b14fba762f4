import type { Family } from "../../../rules/model/mod.ts";
import type { FirewallChain } from "../../kernel/firewall.ts";
import { legacyTableNames, readLegacyTable } from "../../kernel/legacy_iptables.ts";
import { FAMILY_NUMBERS } from "../../kernel/netlink/socket.ts";
import { listTables } from "../../kernel/nftables/dump.ts";
import { readForeignTable } from "../../kernel/nftables/foreign_tables.ts";
import { hasPodRange } from "../families.ts";
import type { Finding } from "../finding.ts";
import type { Survey } from "../survey.ts";
import { droppingForwardChains } from "./forward_fate.ts";

const INET = 1;
const check = "firewall";

/** An accept in one table does not undo a drop in another, so edgeproxy cannot mend this itself. */
export function checkFirewall({ settings, families: all, files }: Survey): Finding[] {
  const families = settings.clusterCidrs.length
    ? all.filter((family) => hasPodRange(settings, family))
    : all;
  const findings = [
    ...nftablesFindings("inet", INET),
    ...families.flatMap((family) => nftablesFindings(family, FAMILY_NUMBERS[family])),
    ...families.flatMap((family) =>
      legacyTableNames(files, family).filter((table) => table !== "nat").flatMap((table) =>
        droppingForwardChains(readLegacyTable(family, table))
          .map(({ byPolicy }) => iptablesFinding(`${family}tables-legacy`, table, byPolicy))
      )
    ),
  ];
  if (findings.length) return findings;
  return [{ check, status: "ok", message: "No forward chain drops Services' packets by default" }];
}

function nftablesFindings(family: Family | "inet", number: number): Finding[] {
  const forwards = (chains: readonly FirewallChain[]): boolean =>
    chains.some(({ base }) => base?.forward);
  return listTables().filter((table) => table.family === number).flatMap(({ name: table }) =>
    droppingForwardChains(readForeignTable(number, table, forwards)).map(({ name, byPolicy }) => {
      const ofIptables = family !== "inet" && name === "FORWARD" &&
        ["filter", "mangle", "security"].includes(table);
      if (ofIptables) return iptablesFinding(`${family}tables-nft`, table, byPolicy);
      const chain = `${family} ${table} ${name}`;
      const command = `nft ${byPolicy ? "add" : "insert"} rule ${chain} ct status dnat accept`;
      return dropping(`The chain ${chain}`, command, byPolicy);
    })
  );
}

function iptablesFinding(program: string, table: string, byPolicy: boolean): Finding {
  const rule = "FORWARD -m conntrack --ctstate DNAT -j ACCEPT";
  const command = `${program} -t ${table} ${byPolicy ? "-A" : "-I"} ${rule}`;
  return dropping(`${program}'s FORWARD chain (${table})`, command, byPolicy);
}

function dropping(chain: string, command: string, byPolicy: boolean): Finding {
  const caution = ". This puts it first, ahead of any network policy in that chain; it is " +
    "better placed just before the rule that drops";
  return {
    check,
    status: "warning",
    message: `${chain} drops forwarded packets by default, and no rule there accepts all ` +
      "connections to Services",
    mend: `Add a rule that does, and save it with the firewall's others${byPolicy ? "" : caution}`,
    commands: [command],
  };
}
