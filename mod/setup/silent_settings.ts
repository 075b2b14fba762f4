/** What bears on forwarding and sends no notification. Far cheaper to read than a survey is. */
import { FAMILIES } from "../../rules/model/mod.ts";
import { legacyTableNames } from "../kernel/legacy_iptables.ts";
import { KernelFiles, sysctlPath } from "../kernel/sysctl.ts";
import { bridgeFiltering, IPV4_FORWARDING, IPV6_FORWARDING } from "./prepare/forwarding.ts";

const SYSCTLS = [IPV4_FORWARDING, IPV6_FORWARDING, ...FAMILIES.map(bridgeFiltering)].map(
  sysctlPath,
);

/** Equal answers mean no change. Undefined under iptables-legacy, whose rules may change unseen. */
export function readSilentSettings(): string | undefined {
  const files = new KernelFiles();
  if (FAMILIES.some((family) => legacyTableNames(files, family).length)) return;
  return SYSCTLS.map((path) => files.read(path)).join();
}
