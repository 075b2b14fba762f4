import { hasPodRange } from "../families.ts";
import type { Finding } from "../finding.ts";
import type { Survey } from "../survey.ts";
import { acceptCommand, describeChain, type Drop, findDrops } from "./drops.ts";

const check = "firewall";

/** An accept in one table does not undo a drop in another, so edgeproxy cannot mend this itself. */
export async function checkFirewall(
  { settings, families: all, files }: Survey,
): Promise<Finding[]> {
  const families = settings.clusterCidrs.length
    ? all.filter((family) => hasPodRange(settings, family))
    : all;
  const byChain = new Map<string, Finding>();
  for (const family of families) {
    for (const drop of await findDrops("forward", { family }, files)) {
      if (drop.certainty !== "possible") byChain.set(describeChain(drop), dropping(drop));
    }
  }
  if (byChain.size) return [...byChain.values()];
  return [{ check, status: "ok", message: "No forward chain drops Services' packets by default" }];
}

function dropping(drop: Drop): Finding {
  const caution = ". This puts it first, ahead of any network policy in that chain; it is " +
    "better placed just before the rule that drops";
  return {
    check,
    status: "warning",
    message: `${describeChain(drop).replace(/^the/, "The")} drops forwarded packets by default, ` +
      "and no rule there accepts all connections to Services",
    mend: "Add a rule that does, and save it with the firewall's others" +
      (drop.byPolicy ? "" : caution),
    commands: [acceptCommand(drop)],
  };
}
