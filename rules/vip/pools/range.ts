/** Address pools. Each is written as a CIDR, or as `first-last`. */
import {
  addressBytes,
  addressFromBytes,
  edgesOf,
  familyOf,
  isUnicast,
  parseAddress,
  parseCidr,
} from "../../model/address.ts";

/** Returns the canonical form, or undefined if the text is not a pool. One address is a pool. */
export function parsePool(text: string): string | undefined {
  const ends = text.split(/[-\u2013]/).map(parseAddress);
  const range = ends.length <= 2 && ends.every(Boolean) ? `${ends[0]}-${ends.at(-1)}` : undefined;
  const pool = parseCidr(text) ?? range;
  if (!pool) return undefined;
  const [first, last] = endsOf(pool);
  const isUsable = isUnicast(first) && isUnicast(last) && familyOf(first) === familyOf(last);
  return isUsable && numberOf(first) <= numberOf(last) ? pool : undefined;
}

export function poolContains(pool: string, address: string): boolean {
  const [first, last] = endsOf(pool);
  const number = numberOf(address);
  return familyOf(pool) === familyOf(address) && numberOf(first) <= number &&
    number <= numberOf(last);
}

/** Yields the addresses in order, and lazily, since an IPv6 pool is too large to list. */
export function* addressesIn(pool: string): Generator<string> {
  const [first, last] = endsOf(pool);
  const digits = familyOf(pool) === "ip" ? 8 : 32;
  for (let number = numberOf(first), end = numberOf(last); number <= end; number++) {
    yield addressFromBytes(Uint8Array.fromHex(number.toString(16).padStart(digits, "0")));
  }
}

function endsOf(pool: string): string[] {
  return pool.includes("/") ? edgesOf(pool) : pool.split("-");
}

function numberOf(address: string): bigint {
  return BigInt(`0x${Uint8Array.from(addressBytes(address)).toHex()}`);
}
