/** What the agent does about the kernel as it starts, with whatever privileges it has. */
import type { Family } from "../../rules/model/mod.ts";
import type { Settings } from "../config/settings.ts";
import { hasCapability, requireNetAdmin } from "../kernel/capabilities.ts";
import { absentModules, kernelRelease } from "../kernel/modules.ts";
import { KernelFiles } from "../kernel/sysctl.ts";
import { log, OperatorError } from "../log/mod.ts";
import { checkKernelVersion, requireNftables } from "./checks/versions.ts";
import { describeFinding, type Finding, isError, isTrouble } from "./finding.ts";
import { tuneConntrack } from "./prepare/conntrack.ts";
import { NETFILTER_MODULES, prepareModules } from "./prepare/modules.ts";
import { RUN_SETUP } from "./prepare/tunables.ts";
import { type Survey, surveyHost } from "./survey.ts";

/** Throws an OperatorError on an unsuitable node, before anything is changed. */
export async function prepareForAgent(
  settings: Settings,
  sysRoot?: string,
): Promise<{ families: Family[] }> {
  const host = surveyHost(settings, sysRoot);
  const { files, families } = host;
  requireNetAdmin();
  insist(checkKernelVersion(kernelRelease(files), settings.skipVersionCheck));
  // Never br_netfilter: loading it turns the bridge settings on.
  if (hasCapability("SYS_MODULE")) report(await prepareModules(files, NETFILTER_MODULES, "apply"));
  await requireNftables();

  report(prepareConntrack(host));
  adjustOomScore(settings.oomScoreAdj);
  if (!families.includes("ip6")) log.info("This host has no IPv6, so only IPv4 is served");
  return { families };
}

/** A kernel may have a family, yet lack its nftables modules. `reason` says which, and the mend. */
export async function tryFamilies(
  settings: Settings,
): Promise<{ usable: Family[]; reason?: string }> {
  const { checkNftables } = await import("./checks/kernel.ts");
  const { findings, usable } = await checkNftables(surveyHost(settings));
  const faults = findings.filter(usable.length ? isTrouble : isError);
  return { usable, reason: faults.map(describeFinding).join(". ") || undefined };
}

function prepareConntrack({ files, settings }: Survey): Finding[] {
  const findings = tuneConntrack(files, settings.conntrack, "apply");
  if (!findings.some(isTrouble) || !absentModules(files, ["nf_conntrack"]).length) return findings;
  const message = "nf_conntrack is not loaded yet, so its limit and timeouts are not set";
  return [{ check: "conntrack", status: "warning", message, mend: RUN_SETUP }];
}

function adjustOomScore(score: number): void {
  const [files, path] = [new KernelFiles(), "/proc/self/oom_score_adj"];
  const current = files.readNumber(path);
  try {
    if (current !== score) files.write(path, score);
  } catch {
    log.info(`oomScoreAdj stays ${current}: lowering it to ${score} takes CAP_SYS_RESOURCE`);
  }
}

function insist(finding: Finding): void {
  if (isError(finding)) throw new OperatorError(finding.message, { mend: finding.mend ?? "" });
}

function report(findings: readonly Finding[]): void {
  for (const finding of findings) {
    if (isTrouble(finding)) log.warn(describeFinding(finding));
    else if (finding.status === "changed") log.info(finding.message);
  }
}
