/** Proves the kernel's features by check-loading rules, which the kernel tries and then undoes. */
import { type Family, FAMILY_NAMES } from "../../rules/model/mod.ts";
import type { nftables } from "../linux/nftables/writer.ts";
import { type Finding, isError } from "../log/finding.ts";
import { type Feature, featuresOf } from "./nft_features.ts";

type RuleChecker = Pick<typeof nftables, "check">;

export interface Proof {
  readonly findings: Finding[];
  /** The families that have all that the ruleset needs. */
  readonly usable: Family[];
}

/** A family that fails is only a warning while another works and no pod range is of it. */
export async function proveFeatures(
  nft: RuleChecker,
  families: readonly Family[],
  isNeeded: (family: Family) => boolean,
  counting = false,
): Promise<Proof> {
  const features = (family: Family): Feature[] => featuresOf(family, counting);
  // Each check waits for an RCU grace period, so the usual case is a single one.
  const allWork = await refusal(nft, families.flatMap(features)) === undefined;
  const results: { family: Family; faults: Finding[] }[] = [];
  for (const family of families) {
    const faults = allWork ? [] : await findFaults(nft, family, features(family));
    results.push({ family, faults });
  }
  const usable = results.filter(({ faults }) => !faults.some(isError)).map(({ family }) => family);
  const findings = results.flatMap(({ family, faults }): Finding[] => {
    if (usable.includes(family)) {
      return [proven(family, features(family), !faults.length), ...faults];
    }
    if (isNeeded(family) || !usable.length) return faults;
    const consequence = `${FAMILY_NAMES[family]} Services will not be served`;
    return faults.map((fault) => ({
      ...fault,
      status: "warning",
      message: `${fault.message}; ${consequence}`,
    }));
  });
  return { findings, usable };
}

async function findFaults(nft: RuleChecker, family: Family, all: Feature[]): Promise<Finding[]> {
  const [table, ...features] = all;
  const required = features.filter(({ optional }) => !optional);
  const onlyOptionalFail = await refusal(nft, [table, ...required]) === undefined;
  const suspects = onlyOptionalFail
    ? features.filter(({ optional }) => optional)
    : [table, ...features];
  const faults: Finding[] = [];
  for (const feature of suspects) {
    const reason = await refusal(nft, [table, feature]);
    if (reason === undefined) continue;
    faults.push(missing(family, feature, reason));
    if (feature === table) break;
  }
  return faults;
}

async function refusal(nft: RuleChecker, features: Feature[]): Promise<string | undefined> {
  const commands = [...new Set(features)].flatMap(({ commands }) => commands);
  return (await nft.check(commands))?.reason;
}

function proven(family: Family, features: Feature[], whole: boolean): Finding {
  const names = features.filter(({ optional }) => whole || !optional);
  const message = `${FAMILY_NAMES[family]}: ${names.length} nftables features check-loaded`;
  return { check: "features", status: "ok", message };
}

function missing(family: Family, { name, provider, optional }: Feature, reason: string): Finding {
  const message = `${FAMILY_NAMES[family]}: the kernel refuses ${name} (${reason})`;
  if (optional) {
    const fix = `ClientIP session affinity needs ${provider}; all else works without it`;
    return { check: "features", status: "warning", message, fix };
  }
  const fix = `It needs ${provider}: install that, or boot a kernel that has it`;
  return { check: "features", status: "error", message, fix };
}
