/** Single questions and changes to links, addresses and routes, each on a socket of its own. */
import type { Message } from "../../../rules/netlink/message.ts";
import { DumpInterrupted, NetlinkSocket } from "./socket.ts";

const ATTEMPTS = 3;

/**
 * What `decode` makes of a dump, read again if something changed meanwhile. Under churn every
 * reading may have gaps, so each fills the others': to list what has just gone does less harm than
 * to miss what has stayed, and the notification of the change leads to another reading.
 */
export function wholeDump<T>(
  decode: (message: Message) => T | undefined,
  type: number,
  ...parts: Uint8Array[]
): T[] {
  using socket = new NetlinkSocket("route");
  const readings: T[][] = [];
  while (readings.length < ATTEMPTS) {
    const items: T[] = [];
    readings.unshift(items);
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
  return [...new Map(readings.flat().map((item) => [JSON.stringify(item), item])).values()];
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
