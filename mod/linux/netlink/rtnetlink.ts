/** One-off rtnetlink dumps and changes. Each opens a socket of its own. */
import type { Message } from "../../../rules/netlink/message.ts";
import { DumpInterrupted, NetlinkSocket } from "./socket.ts";

const ATTEMPTS = 3;

/**
 * Returns the decoded items of a dump, and repeats the dump if a change interrupted it. Under churn
 * every attempt may have gaps, so the attempts are then merged. Listing an item that has just gone
 * does less harm than missing one that is still there, and the notification of the change causes
 * another dump anyway.
 */
export function wholeDump<T>(
  decode: (message: Message) => T | undefined,
  type: number,
  ...parts: Uint8Array[]
): T[] {
  using socket = new NetlinkSocket("route");
  const attempts: T[][] = [];
  while (attempts.length < ATTEMPTS) {
    const items: T[] = [];
    attempts.unshift(items);
    try {
      for (const message of socket.dump(type, ...parts)) {
        const item = decode(message);
        if (item !== undefined) items.push(item);
      }
      return items;
    } catch (error) {
      if (!(error instanceof DumpInterrupted)) throw error;
    }
  }
  return [...new Map(attempts.flat().map((item) => [JSON.stringify(item), item])).values()];
}

/** Throws a SystemError if the kernel refuses. */
export function changeOnce(type: number, mode: number, ...parts: Uint8Array[]): void {
  // With `using`, the minifier would inline the variable, and the socket would never be closed.
  const socket = new NetlinkSocket("route");
  try {
    socket.change(type, mode, ...parts);
  } finally {
    socket[Symbol.dispose]();
  }
}
