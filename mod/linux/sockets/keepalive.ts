/**
 * Turns on TCP keepalive, for which Deno's HTTP client has no option. The kernel sends the probes,
 * so they do not wake this process.
 */
import { isLoopback, parseAddress } from "../../../rules/model/mod.ts";
import { addressOf } from "./address.ts";
import { IPPROTO_TCP, openDescriptors, setOption, SO, SOL_SOCKET } from "./options.ts";

// From linux/tcp.h.
const TCP = { KEEPIDLE: 4, KEEPINTVL: 5, KEEPCNT: 6 };
/** The kernel rejects a higher TCP_KEEPCNT. */
const MAX_TCP_KEEPCNT = 127;

export interface Keepalive {
  /** How long the connection must be idle before the first probe. */
  readonly idleMs: number;
  /** How long the probe is repeated, once a second, before the kernel drops the connection. */
  readonly graceMs: number;
}

/**
 * Turns keepalive on for each of this process's connections to that address and port, and returns
 * how many there were. Loopback addresses are skipped. A host name matches nothing, so resolve it
 * first.
 */
export function keepAliveTo(address: string, port: number, keepalive: Keepalive): number {
  const wanted = parseAddress(address);
  if (!wanted || isLoopback(wanted)) return 0;
  return openDescriptors().filter((fd) => {
    const peer = addressOf(fd, "peer");
    return peer?.port === port && peer.address === wanted && keepAlive(fd, keepalive);
  }).length;
}

/** Returns false if the kernel refuses, as it does for a socket that is not TCP. */
export function keepAlive(fd: number, { idleMs, graceMs }: Keepalive): boolean {
  const seconds = (ms: number): number => Math.max(1, Math.round(ms / 1000));
  return setOption(fd, IPPROTO_TCP, TCP.KEEPIDLE, seconds(idleMs)) &&
    setOption(fd, IPPROTO_TCP, TCP.KEEPINTVL, 1) &&
    setOption(fd, IPPROTO_TCP, TCP.KEEPCNT, Math.min(seconds(graceMs), MAX_TCP_KEEPCNT)) &&
    setOption(fd, SOL_SOCKET, SO.KEEPALIVE, 1);
}
