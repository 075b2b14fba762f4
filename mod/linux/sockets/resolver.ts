/** The C library's resolver. `Deno.resolveDns` skips /etc/hosts, and node:dns loads megabytes. */
import { distinct } from "../../../rules/model/mod.ts";
import { libc } from "../libc.ts";
import { decodeSocketAddress } from "./address.ts";

/** The offsets of these fields in a 64-bit `struct addrinfo`. */
const AddrInfo = { ADDRLEN: 16, ADDR: 24, NEXT: 40 };

/** The addresses of a name, which are none if it cannot be resolved. */
export async function resolveName(name: string): Promise<string[]> {
  const result = new BigUint64Array(1);
  if (await libc().getaddrinfo(new TextEncoder().encode(`${name}\0`), null, null, result)) {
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
