/** Single questions and changes to links, addresses and routes, each on a socket of its own. */
import type { Message } from "./message.ts";
import { DumpInterrupted, NetlinkSocket } from "./socket.ts";

/** What `decode` makes of a dump, read again until nothing has changed meanwhile. */
export function wholeDump<T>(
  decode: (message: Message) => T | undefined,
  type: number,
  ...parts: Uint8Array[]
): T[] {
  using socket = new NetlinkSocket("route");
  while (true) {
    try {
      return socket.dump(type, ...parts).map(decode).filter((each) => each !== undefined).toArray();
    } catch (error) {
      if (!(error instanceof DumpInterrupted)) throw error;
    }
  }
}

/** Throws a SystemError if the kernel refuses. */
export function changeOnce(type: number, mode: number, ...parts: Uint8Array[]): void {
  // Not `using`: the minifier would inline the variable, and never close it.
  const socket = new NetlinkSocket("route");
  try {
    socket.change(type, mode, ...parts);
  } finally {
    socket[Symbol.dispose]();
  }
}
