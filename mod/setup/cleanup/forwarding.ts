/** Turns off the forwarding that setup turned on for Services alone, before its filter goes. */
import { FAMILIES, type Family } from "../../../rules/model/mod.ts";
import { deleteTable } from "../../../rules/nft/edit.ts";
import { forwardFilterCommands } from "../../../rules/nft/forward_filter.ts";
import { FORWARD_FILTER } from "../../../rules/nft/mod.ts";
import { FORWARDING, forwardingOf } from "../../kernel/forwarding.ts";
import { bridgeNames, listLinks } from "../../kernel/links.ts";
import { nftables } from "../../kernel/nftables/writer.ts";
import { KernelFiles } from "../../kernel/sysctl.ts";
import { failure, type Finding, isTrouble } from "../finding.ts";
import { tune } from "../prepare/tunables.ts";

const check = "forwarding";

/** In the families that it returns as `filtered`, forwarding is still on and the table must stay. */
export async function endForwarding(
  dryRun: boolean,
): Promise<{ findings: Finding[]; filtered: Family[] }> {
  const files = new KernelFiles();
  const findings: Finding[] = [];
  const filtered: Family[] = [];
  for (const family of FAMILIES.filter((each) => forwardingOf(files, each) === "services")) {
    const off = tune(
      files,
      { check, name: FORWARDING[family], value: 0 },
      dryRun ? "plan" : "apply",
    );
    if (isTrouble(off)) filtered.push(family);
    findings.push(isTrouble(off) ? await leaveFilter(family, off) : off);
  }
  return { findings, filtered };
}

async function leaveFilter(family: Family, cause: Finding): Promise<Finding> {
  const mend = "Run `edgeproxy cleanup` as root on the host, or in a privileged container";
  try {
    const filter = forwardFilterCommands(family, bridgeNames(listLinks()));
    await nftables.apply([...deleteTable(family), ...filter]);
  } catch (error) {
    return failure(check, error, mend);
  }
  const message = `${cause.message}, so the chain ${FORWARD_FILTER} stays, alone in its table`;
  return { check, status: "warning", message, mend };
}
