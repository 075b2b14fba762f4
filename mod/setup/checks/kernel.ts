/** Whether this kernel can run edgeproxy at all: the part that `setup` and `doctor` share. */
import { requireNetAdmin } from "../../kernel/capabilities.ts";
import { kernelRelease } from "../../kernel/modules.ts";
import { Library } from "../../kernel/nftables/library.ts";
import { hasPodRange } from "../families.ts";
import { failure, type Finding, isError } from "../finding.ts";
import { neededModules, prepareModules } from "../prepare/modules.ts";
import type { Mode } from "../prepare/tunables.ts";
import type { Survey } from "../survey.ts";
import { type Proof, proveFeatures } from "./proofs.ts";
import { checkCounters, checkNewerSets, checkVersion, libraryVersion } from "./versions.ts";

export async function checkKernel(host: Survey, mode: Mode): Promise<Finding[]> {
  const { files, settings } = host;
  const kernel = checkVersion("kernel", kernelRelease(files), settings.skipVersionCheck);
  if (isError(kernel)) return [kernel];
  const modules = await prepareModules(files, neededModules(host), mode);
  // A check-load would make the kernel load the very modules that a dry run holds back.
  if (modules.some(({ status }) => status === "planned")) {
    const message = "Check libnftables, and check-load each nftables feature";
    return [kernel, ...modules, { check: "features", status: "planned", message }];
  }
  return [kernel, ...modules, ...(await checkNftables(host)).findings];
}

export async function checkNftables({ settings, families }: Survey): Promise<Proof> {
  try {
    requireNetAdmin();
    using nft = new Library();
    const number = await libraryVersion(nft);
    const version = checkVersion("libnftables", number, settings.skipVersionCheck);
    if (isError(version)) return { findings: [version], usable: [] };
    const crash = checkNewerSets(number, settings.skipVersionCheck);
    // Every check-load would fail, and be taken for a feature that the kernel lacks.
    if (crash.length) return { findings: [version, ...crash], usable: families };
    const { serviceCounters } = settings.rules;
    const proof = await proveFeatures(
      nft,
      families,
      (family) => hasPodRange(settings, family),
      serviceCounters,
    );
    const findings = [version, ...checkCounters(number, serviceCounters), ...proof.findings];
    return { ...proof, findings };
  } catch (error) {
    return { findings: [failure("libnftables", error, "Check that `nft` works here")], usable: [] };
  }
}
