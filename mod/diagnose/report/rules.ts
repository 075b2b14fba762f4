/** Every program's rules as text. It takes NET_ADMIN, and neither nft nor iptables. */
import { tableLines } from "../../../rules/diagnose/listing.ts";
import { FAMILIES, type Family } from "../../../rules/model/mod.ts";
import { requireNetAdmin } from "../../linux/capabilities.ts";
import { legacyTableNames, openLegacyTable } from "../../linux/firewall/legacy_iptables.ts";
import { readAllTables } from "../../linux/nftables/listing.ts";
import { runProgram } from "../../linux/programs.ts";
import { KernelFiles } from "../../linux/sysctl.ts";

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

/** iptables itself wants NET_RAW too, which the agent's container lacks. */
function outline(family: Family, table: string): string {
  const lines = openLegacyTable(family, table).flatMap(({ name, base, describe }) => [
    `:${name} ${base?.policy.toUpperCase() ?? "-"}`,
    ...describe().map((rule) => `-A ${name} ${rule}`),
  ]);
  return `*${table} (${family})\n${lines.join("\n")}\n`;
}
