/** Not by Deno's datagrams, which spin on a whole core while the receiver's queue is full. */
import { checked, Errno, errno, lastError, libc } from "./libc.ts";
import { CLOEXEC, MSG_DONTWAIT } from "./socket_options.ts";

const AF_UNIX = 1;
const SOCK_DGRAM = 2;
const encoder = new TextEncoder();

/** Kept open, so that a shortage of descriptors cannot silence the watchdog. */
let socket: number | undefined;

/** False where the receiver has no room now. An abstract `path` starts with a NUL. */
export function offerDatagram(path: string, text: string): boolean {
  socket ??= checked(libc().socket(AF_UNIX, SOCK_DGRAM | CLOEXEC, 0), "Cannot open a socket");
  const [bytes, to] = [encoder.encode(text), Uint8Array.of(AF_UNIX, 0, ...encoder.encode(path))];
  const sent = libc().sendto(socket, bytes, BigInt(bytes.length), MSG_DONTWAIT, to, to.length);
  if (sent < 0 && errno() !== Errno.EAGAIN) throw lastError("Cannot send a datagram");
  return sent >= 0;
}
