/** What bears on forwarding and sends no notification. Far cheaper to read than a survey is. */
import { FAMILIES } from "../../rules/model/mod.ts";
import { hasLegacyTables } from "../kernel/legacy_iptables.ts";
import {
  bridgeFiltering,
  IPV4_FORWARDING,
  IPV6_FORWARDING,
  KernelFiles,
  sysctlPath,
} from "../kernel/sysctl.ts";

const SYSCTLS = [IPV4_FORWARDING, IPV6_FORWARDING, ...FAMILIES.map(bridgeFiltering)].map(
  sysctlPath,
);

/** Equal answers mean no change. Undefined under iptables-legacy, whose rules may change unseen. */
export function readSilentSettings(): string | undefined {
  const files = new KernelFiles();
  if (hasLegacyTables(files)) return;
  return SYSCTLS.map((path) => files.read(path)).join();
}
