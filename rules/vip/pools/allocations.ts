/**
 * The record of which Service each VIP is allocated to, which is kept in a ConfigMap. A VIP is
 * recorded here before it goes into a Service's status. The API server lets only one writer replace
 * a given version of the ConfigMap, so two controllers cannot allocate the same VIP.
 */
import { parseAddress } from "../../model/mod.ts";

/** This many allocations fit in a ConfigMap's 1 MiB, even with the longest names. */
export const MAX_ALLOCATIONS = 4096;

export interface Allocation {
  readonly service: string;
  readonly uid: string;
  /** The Service's resourceVersion at allocation. Its status is written only over that version. */
  readonly version: string;
}

/** Keyed by VIP. */
export type Allocations = ReadonlyMap<string, Allocation>;

const ENTRY = /^([-a-z\d]+\/[-a-z\d]+) (\S+) (\S+)$/;

/** Skips malformed entries. A ConfigMap's keys cannot contain colons, so IPv6 uses dashes. */
export function parseAllocations(data: Readonly<Record<string, string>> = {}): Allocations {
  return new Map(
    Object.entries(data).flatMap(([key, value]) => {
      const address = parseAddress(key.replaceAll("-", ":"));
      const [, service, uid, version] = ENTRY.exec(value) ?? [];
      return address && service ? [[address, { service, uid, version }]] : [];
    }),
  );
}

export function formatAllocations(allocations: Allocations): Record<string, string> {
  return Object.fromEntries(
    Array.from(allocations, ([address, { service, uid, version }]) => [
      address.replaceAll(":", "-"),
      `${service} ${uid} ${version}`,
    ]),
  );
}
