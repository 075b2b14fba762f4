/** TCP keepalive, for which Deno's HTTP client has no option. The kernel then does all the work. */
import { isLoopback, parseAddress } from "../../../rules/model/mod.ts";
import { addressOf } from "./address.ts";
import { IPPROTO_TCP, openDescriptors, setOption, SOL_SOCKET } from "./options.ts";

const SO_KEEPALIVE = 9;
const TcpOption = { KEEPIDLE: 4, KEEPINTVL: 5, KEEPCNT: 6 };
const MOST_PROBES = 127;

export interface Keepalive {
  /** The silence before the first probe. */
  readonly idleMs: number;
  /** How long it is repeated, once a second, before the connection is given up. */
  readonly graceMs: number;
}

/**
 * For each of this process's connections to that address and port, unless it is a loopback
 * address. Returns how many. A name matches none, so resolve it first.
 */
export function keepAliveTo(address: string, port: number, { idleMs, graceMs }: Keepalive): number {
  const wanted = parseAddress(address);
  if (!wanted || isLoopback(wanted)) return 0;
  const seconds = (ms: number): number => Math.max(1, Math.round(ms / 1000));
  return openDescriptors().filter((fd) => {
    const peer = addressOf(fd, "peer");
    return peer?.port === port && peer.address === wanted &&
      setOption(fd, IPPROTO_TCP, TcpOption.KEEPIDLE, seconds(idleMs)) &&
      setOption(fd, IPPROTO_TCP, TcpOption.KEEPINTVL, 1) &&
      setOption(fd, IPPROTO_TCP, TcpOption.KEEPCNT, Math.min(seconds(graceMs), MOST_PROBES)) &&
      setOption(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
  }).length;
}
