/** The feature gates of kube-proxy, up to 1.37, that change how a Service behaves. */
import type { Given } from "./given.ts";
import { TABLE } from "./table/table.ts";

/** A gate that is not named itself takes the value of its `group`, such as AllBeta. */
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
