/** Loads the kernel modules that edgeproxy needs. */
import { absentModules, kernelTakesModules, loadModules } from "../linux/modules.ts";
import type { KernelFiles } from "../linux/sysctl.ts";
import type { Finding } from "../log/finding.ts";
import type { HostFacts } from "./host_facts.ts";
import type { Mode } from "./tunables.ts";

/** The smaller modules are not listed, since the kernel loads each when a rule first uses it. */
export const NETFILTER_MODULES: readonly string[] = [
  "nf_tables",
  "nf_conntrack",
  "nf_conntrack_netlink",
  "nf_nat",
  "nft_chain_nat",
];

export function neededModules({ bridgedBy }: HostFacts): readonly string[] {
  return bridgedBy ? [...NETFILTER_MODULES, "br_netfilter"] : NETFILTER_MODULES;
}

/**
 * Never reports an error, since a module may be built in. The feature tests decide what is missing.
 */
export async function prepareModules(
  files: KernelFiles,
  names: readonly string[],
  mode: Mode,
): Promise<Finding[]> {
  const step = (status: Finding["status"], message: string): Finding[] => [
    { check: "modules", status, message },
  ];
  if (!kernelTakesModules(files)) return step("ok", "This kernel has no loadable modules");
  const absent = absentModules(files, names);
  if (!absent.length) return step("ok", `Loaded or built in: ${names.join(", ")}`);
  if (mode === "inspect") return step("ok", `Built in or not yet loaded: ${absent.join(", ")}`);
  if (mode === "plan") return step("planned", `Load ${absent.join(", ")}`);

  const failure = await loadModules(absent);
  const left = absentModules(files, absent);
  const loaded = absent.filter((name) => !left.includes(name));
  const why = failure ? `Not loaded, perhaps built in: ${left.join(", ")} (${failure})` : undefined;
  return [
    ...loaded.length ? step("changed", `Loaded ${loaded.join(", ")}`) : [],
    ...left.length ? step("ok", why ?? `Built in: ${left.join(", ")}`) : [],
  ];
}

/** No rule can test for br_netfilter, so it is detected by its sysctls. */
export function checkBridgeNetfilter({ files, bridgedBy }: HostFacts): Finding[] {
  if (!bridgedBy || !absentModules(files, ["br_netfilter"]).length) return [];
  return [{
    check: "bridge-netfilter",
    status: "error",
    message: `Pods are bridged (${bridgedBy}) and br_netfilter is missing, so those on one ` +
      "bridge cannot reach each other through a Service",
    fix: "Install the module br_netfilter (CONFIG_BRIDGE_NETFILTER), and run `edgeproxy setup` " +
      "as root where /lib/modules can be read",
  }];
}
