/** The part of setup that the agent does itself as it starts, as far as its privileges allow. */
import type { Family } from "../../rules/model/mod.ts";
import type { Settings } from "../config/settings.ts";
import { hasCapability, requireNetAdmin } from "../linux/capabilities.ts";
import { absentModules, kernelRelease } from "../linux/modules.ts";
import { KernelFiles } from "../linux/sysctl.ts";
import { describeFinding, type Finding, isError, needsAttention } from "../log/finding.ts";
import { log, OperatorError } from "../log/mod.ts";
import { tuneConntrack } from "./conntrack.ts";
import { type HostFacts, readHostFacts } from "./host_facts.ts";
import { NETFILTER_MODULES, prepareModules } from "./modules.ts";
import { RUN_SETUP } from "./tunables.ts";
import { checkKernelVersion, requireNftables } from "./versions.ts";

/** If the node is unsuitable, this throws an OperatorError before it changes any setting. */
export async function prepareForAgent(
  settings: Settings,
  sysRoot?: string,
): Promise<{ families: Family[] }> {
  const host = readHostFacts(settings, sysRoot);
  const { files, families } = host;
  requireNetAdmin();
  throwIfError(checkKernelVersion(kernelRelease(files), settings.skipVersionCheck));
  // The agent never loads br_netfilter, since loading it turns on the bridge-nf-call sysctls.
  if (hasCapability("SYS_MODULE")) {
    logFindings(await prepareModules(files, NETFILTER_MODULES, "apply"));
  }
  await requireNftables();

  logFindings(prepareConntrack(host));
  adjustOomScore(settings.oomScoreAdj);
  if (!families.includes("ip6")) log.info("This host has no IPv6, so only IPv4 is served");
  return { families };
}

/**
 * Finds the families whose rules the kernel accepts, since it may have IPv6, say, but lack the
 * nftables modules for it. `reason` says what is missing and how to fix it.
 */
export async function tryFamilies(
  settings: Settings,
): Promise<{ usable: Family[]; reason?: string }> {
  const { checkNftables } = await import("./kernel.ts");
  const { findings, usable } = await checkNftables(readHostFacts(settings));
  const faults = findings.filter(usable.length ? needsAttention : isError);
  return { usable, reason: faults.map(describeFinding).join(". ") || undefined };
}

function prepareConntrack({ files, settings }: HostFacts): Finding[] {
  const findings = tuneConntrack(files, settings.conntrack, "apply");
  if (!findings.some(needsAttention) || !absentModules(files, ["nf_conntrack"]).length) {
    return findings;
  }
  const message = "nf_conntrack is not loaded yet, so its limit and timeouts are not set";
  return [{ check: "conntrack", status: "warning", message, fix: RUN_SETUP }];
}

function adjustOomScore(score: number): void {
  const [files, path] = [new KernelFiles(), "/proc/self/oom_score_adj"];
  const current = files.readNumber(path);
  try {
    if (current !== score) files.write(path, score);
  } catch {
    log.info(`oomScoreAdj stays ${current}: lowering it to ${score} needs CAP_SYS_RESOURCE`);
  }
}

function throwIfError(finding: Finding): void {
  if (isError(finding)) throw new OperatorError(finding.message, { fix: finding.fix ?? "" });
}

function logFindings(findings: readonly Finding[]): void {
  for (const finding of findings) {
    if (needsAttention(finding)) log.warn(describeFinding(finding));
    else if (finding.status === "changed") log.info(finding.message);
  }
}
