/**
 * Which Service each address is for. An address goes into the ledger before it goes into a status,
 * and the API server lets only one of two controllers replace a version of the ledger.
 */
import { parseAddress } from "../../model/mod.ts";

/** With the longest names, so many fit a ConfigMap's 1 MiB. */
export const MAX_ENTRIES = 4096;

export interface Entry {
  readonly service: string;
  readonly uid: string;
  /** The Service's version when this was entered. Its status is written only over that version. */
  readonly version: string;
}

/** By address. */
export type Allocations = ReadonlyMap<string, Entry>;

const ENTRY = /^([-a-z\d]+\/[-a-z\d]+) (\S+) (\S+)$/;

/** What is no entry is left out. A ConfigMap's keys have no colons, so IPv6 is written with dashes. */
export function parseAllocations(data: Readonly<Record<string, string>> = {}): Allocations {
  return new Map(
    Object.entries(data).flatMap(([key, value]) => {
      const address = parseAddress(key.replaceAll("-", ":"));
      const [, service, uid, version] = ENTRY.exec(value) ?? [];
      return address && service ? [[address, { service, uid, version }]] : [];
    }),
  );
}

export function formatAllocations(ledger: Allocations): Record<string, string> {
  return Object.fromEntries(
    Array.from(ledger, ([address, { service, uid, version }]) => [
      address.replaceAll(":", "-"),
      `${service} ${uid} ${version}`,
    ]),
  );
}
