/** Every program's rules as text. It takes NET_ADMIN, and neither nft nor iptables. */
import { FAMILIES, type Family } from "../../rules/model/mod.ts";
import { requireNetAdmin } from "../kernel/capabilities.ts";
import { legacyTableNames, openLegacyTable } from "../kernel/legacy_iptables.ts";
import { Libnftables } from "../kernel/nftables/libnftables.ts";
import { runProgram } from "../kernel/programs.ts";
import { KernelFiles } from "../kernel/sysctl.ts";

/** The library may crash on what a newer one wrote, so this is not for the agent. */
export async function nftablesText(): Promise<string> {
  requireNetAdmin();
  const nft = Libnftables.open();
  try {
    return await nft.listRuleset();
  } finally {
    nft[Symbol.dispose]();
  }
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
