/** Node labels, and the topology keys that rank endpoints by those labels. */
import type { Labels } from "./objects.ts";

export const HOSTNAME_LABEL = "kubernetes.io/hostname";
export const ZONE_LABEL = "topology.kubernetes.io/zone";
export const TOPOLOGY_ANNOTATION = "edgeproxy/topology-keys";
export const ANYWHERE = "*";
const MAX_TOPOLOGY_KEYS = 16;

const NAME = /^[a-z\d](?:[-\w.]{0,61}[a-z\d])?$/i;
const DNS_LABEL = /^[a-z\d](?:[-a-z\d]*[a-z\d])?$/;

/** One label of a host name, by RFC 1123. */
export function isDnsLabel(text: string): boolean {
  return text.length <= 63 && DNS_LABEL.test(text);
}

export function isDnsName(text: string): boolean {
  return text.length <= 253 && text.split(".").every(isDnsLabel);
}

export function isLabelKey(text: string): boolean {
  const slash = text.indexOf("/");
  const hasValidPrefix = slash < 0 ||
    slash <= 253 && text.slice(0, slash).split(".").every((part) => DNS_LABEL.test(part));
  return hasValidPrefix && NAME.test(text.slice(slash + 1));
}

export function isLabelValue(text: string): boolean {
  return text === "" || NAME.test(text);
}

/** Reads own properties only, since `constructor` is a valid label key and every object has one. */
export function labelValue(labels: Labels | undefined, key: string): string | undefined {
  return labels && Object.hasOwn(labels, key) ? labels[key] : undefined;
}

/** Returns the keys, or what is wrong with the text. */
export function parseTopologyKeys(text: string): { keys: string[] } | { fault: string } {
  const keys = text.split(",", MAX_TOPOLOGY_KEYS + 1).map((key) => key.trim());
  if (keys.length > MAX_TOPOLOGY_KEYS) return { fault: `it has over ${MAX_TOPOLOGY_KEYS} keys` };
  const bad = keys.find((key) => key !== ANYWHERE && !isLabelKey(key));
  if (bad === "") return { fault: keys.length > 1 ? "it has a comma too many" : "it is empty" };
  if (bad) return { fault: `${JSON.stringify(bad.slice(0, 80))} is not a label's key` };
  return keys.slice(0, -1).includes(ANYWHERE) ? { fault: `${ANYWHERE} is not last` } : { keys };
}

/** Whether a key needs other Nodes' labels. A slice already gives an endpoint's node and zone. */
export function needsNodes(key: string): boolean {
  return key !== ANYWHERE && key !== HOSTNAME_LABEL && key !== ZONE_LABEL;
}
