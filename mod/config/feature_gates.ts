/** kube-proxy's gates, up to 1.37, that change what a Service does. */
import type { Given } from "./given.ts";
import { TABLE } from "./table/table.ts";

/** `group` sets a gate that is not named itself. */
const GATES = {
  AllowServiceExternalIPs: { byDefault: true, group: "" },
  PreferSameTrafficDistribution: { byDefault: true, group: "AllBeta" },
  KubeProxyNFTablesLocalhostNodePorts: { byDefault: false, group: "AllAlpha" },
};

export function isEnabled(given: Given, gate: keyof typeof GATES): boolean {
  const set = given.value(TABLE.featureGates);
  return set[gate] ?? set[GATES[gate].group] ?? GATES[gate].byDefault;
}

export function gatesWithoutEffect(given: Given): string[] {
  const known = Object.entries(GATES).flatMap(([name, { group }]) => [name, group]);
  return Object.keys(given.value(TABLE.featureGates)).filter((name) => !known.includes(name));
}
