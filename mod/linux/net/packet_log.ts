/** Wakes this process when a rule with `log group N` matches a packet. */
import { attribute } from "../../../rules/netlink/message.ts";
import { NetlinkSocket } from "../netlink/socket.ts";

// From linux/netfilter/nfnetlink_log.h. The high byte of the type is NFNL_SUBSYS_ULOG.
const NFULNL_MSG_CONFIG = 0x401;
const NFULA_CFG = { CMD: 1, MODE: 2, QTHRESH: 5 };
const [CMD_BIND, COPY_META] = [1, 1];

/**
 * Yields after each packet, or batch of them, until `signal` aborts. Throws a SystemError if another
 * program has the group, or the kernel has no nfnetlink_log.
 */
export function loggedPackets(group: number, signal: AbortSignal): AsyncIterable<void> {
  const socket = new NetlinkSocket("netfilter");
  try {
    socket.change(
      NFULNL_MSG_CONFIG,
      0,
      Uint8Array.of(0, 0, group >> 8, group),
      attribute(NFULA_CFG.CMD, Uint8Array.of(CMD_BIND)),
      // The packet's contents are not wanted.
      attribute(NFULA_CFG.MODE, Uint8Array.of(0, 0, 0, 0, COPY_META, 0)),
      // By default the kernel would wait a second for more packets.
      attribute(NFULA_CFG.QTHRESH, Uint8Array.of(0, 0, 0, 1)),
    );
  } catch (error) {
    socket[Symbol.dispose]();
    throw error;
  }
  return wakeUps(socket, signal);
}

async function* wakeUps(opened: NetlinkSocket, signal: AbortSignal): AsyncGenerator<void> {
  using socket = opened;
  for await (const _ of socket.wakeUps(signal)) {
    socket.drain();
    yield;
  }
}
