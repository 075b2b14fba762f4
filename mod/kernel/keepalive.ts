/** TCP keepalive, for which Deno's HTTP client has no option. The kernel then does all the work. */
import { addressFromBytes, isLoopback, parseAddress } from "../../rules/model/mod.ts";
import { libc } from "./libc.ts";
import { networkNumber } from "./netlink/message.ts";
import { FAMILY_NUMBERS } from "./netlink/socket.ts";
import { openDescriptors, setOption, SOL_SOCKET } from "./socket_options.ts";

const SO_KEEPALIVE = 9;
const IPPROTO_TCP = 6;
const TcpOption = { KEEPIDLE: 4, KEEPINTVL: 5, KEEPCNT: 6 };
const MOST_PROBES = 127;

export interface Keepalive {
  /** The silence before the first probe. */
  readonly idleMs: number;
  /** How long it is repeated, once a second, before the connection is given up. */
  readonly graceMs: number;
}

/** For each of this process's connections to that port of another host. Returns how many. */
export function keepAliveTo(host: string, port: number, { idleMs, graceMs }: Keepalive): number {
  const address = parseAddress(host);
  const seconds = (ms: number): number => Math.max(1, Math.round(ms / 1000));
  return openDescriptors().filter((fd) => {
    const peer = peerOf(fd);
    return peer?.port === port && !isLoopback(peer.address) &&
      peer.address === (address ?? peer.address) &&
      setOption(fd, IPPROTO_TCP, TcpOption.KEEPIDLE, seconds(idleMs)) &&
      setOption(fd, IPPROTO_TCP, TcpOption.KEEPINTVL, 1) &&
      setOption(fd, IPPROTO_TCP, TcpOption.KEEPCNT, Math.min(seconds(graceMs), MOST_PROBES)) &&
      setOption(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
  }).length;
}

function peerOf(fd: number): { address: string; port: number } | undefined {
  const name = new Uint8Array(28);
  if (libc().getpeername(fd, name, Uint32Array.of(name.length))) return undefined;
  const { ip, ip6 } = FAMILY_NUMBERS;
  if (name[0] !== ip && name[0] !== ip6) return undefined;
  const address = addressFromBytes(name[0] === ip ? name.subarray(4, 8) : name.subarray(8, 24));
  return { address, port: networkNumber(name.subarray(2, 4)) };
}
