import type { Family } from "../model/mod.ts";
import {
  addressType,
  concat,
  daddr,
  type DataType,
  dport,
  type Field,
  type Key,
  l4proto,
} from "./json.ts";
import type { SetSpec } from "./parts.ts";

/** NodePorts have maps of their own, keyed without the address, so that it can change freely. */
export type Scope = "address" | "nodePort";

/** `ip daddr . meta l4proto . th dport`, less the address for a NodePort. */
export function frontendKey(family: Family, scope: Scope, address: Field = daddr(family)): Key {
  return scope === "address" ? concat(address, l4proto, dport) : concat(l4proto, dport);
}

export function keyedByFrontend(
  family: Family,
  scope: Scope,
  name: string,
  value?: DataType,
): SetSpec {
  const port: DataType[] = ["inet_proto", "inet_service"];
  return { name, key: scope === "address" ? [addressType(family), ...port] : port, value };
}
