/** Whether this kernel can run edgeproxy at all: the part that `setup` and `doctor` share. */
import type { Family } from "../../rules/model/mod.ts";
import { requireNetAdmin } from "../linux/capabilities.ts";
import { kernelRelease } from "../linux/modules.ts";
import { nftables } from "../linux/nftables/writer.ts";
import { failure, type Finding, isError } from "../log/finding.ts";
import { hasPodRange, type HostFacts } from "./host_facts.ts";
import { neededModules, prepareModules } from "./modules.ts";
import { type Proof, proveFeatures } from "./nft_proofs.ts";
import type { Mode } from "./tunables.ts";
import { checkKernelVersion, requireNftables } from "./versions.ts";

export async function checkKernel(host: HostFacts, mode: Mode): Promise<Finding[]> {
  const { files, settings } = host;
  const kernel = checkKernelVersion(kernelRelease(files), settings.skipVersionCheck);
  if (isError(kernel)) return [kernel];
  const modules = await prepareModules(files, neededModules(host), mode);
  // A check-load would make the kernel load the very modules that a dry run holds back.
  if (modules.some(({ status }) => status === "planned")) {
    const message = "Check-load each nftables feature";
    return [kernel, ...modules, { check: "features", status: "planned", message }];
  }
  return [kernel, ...modules, ...(await checkNftables(host)).findings];
}

export async function checkNftables({ settings, families }: HostFacts): Promise<Proof> {
  try {
    requireNetAdmin();
    await requireNftables();
    const isNeeded = (family: Family): boolean => hasPodRange(settings, family);
    return await proveFeatures(nftables, families, isNeeded, settings.rules.serviceCounters);
  } catch (error) {
    return { findings: [failure("features", error, "Run this again")], usable: [] };
  }
}
