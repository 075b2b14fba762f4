/**
 * Resolves names by getaddrinfo(3). `Deno.resolveDns` skips /etc/hosts, and importing node:dns
 * would load megabytes of code.
 */
import { distinct } from "../../../rules/model/mod.ts";
import { cString, libc } from "../libc.ts";
import { decodeSocketAddress } from "./address.ts";

/** The offsets of these fields in a 64-bit `struct addrinfo`. */
const AddrInfo = { ADDRLEN: 16, ADDR: 24, NEXT: 40 };

/** Returns an empty list if the name cannot be resolved. */
export async function resolveName(name: string): Promise<string[]> {
  const result = new BigUint64Array(1);
  if (await libc().getaddrinfo(cString(name), null, null, result)) {
    return [];
  }
  const list = Deno.UnsafePointer.create(result[0]);
  const addresses: string[] = [];
  for (let next = list; next;) {
    const entry = new Deno.UnsafePointerView(next);
    const bytes = new Uint8Array(entry.getUint32(AddrInfo.ADDRLEN));
    Deno.UnsafePointerView.copyInto(entry.getPointer(AddrInfo.ADDR)!, bytes);
    const found = decodeSocketAddress(bytes);
    if (found) addresses.push(found.address);
    next = entry.getPointer(AddrInfo.NEXT);
  }
  libc().freeaddrinfo(list);
  // Each address is listed once for each type of socket.
  return distinct(addresses);
}
