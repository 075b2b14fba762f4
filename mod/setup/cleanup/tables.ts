import { FAMILIES, type Family } from "../../../rules/model/mod.ts";
import { nftables } from "../../kernel/nftables/writer.ts";
import { failure, type Finding } from "../finding.ts";
import { hasTable } from "./leftovers.ts";

/** The tables of this name, in one transaction. */
export async function removeTables(
  name: string,
  dryRun = false,
  among: readonly Family[] = FAMILIES,
): Promise<Finding[]> {
  const check = "nftables";
  const families = among.filter((family) => hasTable(family, name));
  if (!families.length) return [];
  try {
    if (!dryRun) {
      await nftables.apply(families.map((family) => ({ delete: { table: { family, name } } })));
    }
  } catch (error) {
    return [
      failure(
        check,
        error,
        `See table ${name} in \`edgeproxy report --rules-only\`, and try again`,
      ),
    ];
  }
  return families.map((family) => removal(check, `the table ${family} ${name}`, dryRun));
}

export function removal(check: string, what: string, dryRun: boolean): Finding {
  return dryRun
    ? { check, status: "planned", message: `Remove ${what}` }
    : { check, status: "changed", message: `Removed ${what}` };
}
