/** Checks whether this kernel can run edgeproxy at all. `setup` and `doctor` share this. */
import type { Family } from "../../rules/model/mod.ts";
import { requireNetAdmin } from "../linux/capabilities.ts";
import { kernelRelease } from "../linux/modules.ts";
import { nftables } from "../linux/nftables/writer.ts";
import { failure, type Finding, isError } from "../log/finding.ts";
import { hasPodRange, type HostFacts } from "./host_facts.ts";
import { neededModules, prepareModules } from "./modules.ts";
import { checkFeatures, type FeatureCheck } from "./nft_features.ts";
import type { Mode } from "./tunables.ts";
import { checkKernelVersion, requireNftables } from "./versions.ts";

export async function checkKernel(host: HostFacts, mode: Mode): Promise<Finding[]> {
  const { files, settings } = host;
  const kernel = checkKernelVersion(kernelRelease(files), settings.skipVersionCheck);
  if (isError(kernel)) return [kernel];
  const modules = await prepareModules(files, neededModules(host), mode);
  // Testing the features would make the kernel load modules, which `--dry-run` must not do.
  if (modules.some(({ status }) => status === "planned")) {
    const message = "Test each nftables feature";
    return [kernel, ...modules, { check: "features", status: "planned", message }];
  }
  return [kernel, ...modules, ...(await checkNftables(host)).findings];
}

export async function checkNftables({ settings, families }: HostFacts): Promise<FeatureCheck> {
  try {
    requireNetAdmin();
    await requireNftables();
    const isNeeded = (family: Family): boolean => hasPodRange(settings, family);
    return await checkFeatures(nftables, families, isNeeded, settings.rules.serviceCounters);
  } catch (error) {
    return { findings: [failure("features", error, "Run this again")], usable: [] };
  }
}
