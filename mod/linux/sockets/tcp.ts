/** The socket under one of Deno's TCP connections, for the resets that Deno has no API for. */
import { parseAddress } from "../../../rules/model/mod.ts";
import { checked, Errno, errno, libc } from "../libc.ts";
import { addressOf, type SocketAddress } from "./address.ts";
import { getOption, IPPROTO_TCP, SOL_SOCKET } from "./options.ts";

const [SO_TYPE, SO_LINGER] = [3, 13];
const TCP_INFO = 11;
/** A `struct sockaddr` of the family AF_UNSPEC. */
const NO_ADDRESS = new Uint8Array(16);
/**
 * A new descriptor gets the lowest free number, so the only free ones below it are those that have
 * been closed since. A search that has passed this many is beyond the last one in use.
 */
const MOST_FREE_DESCRIPTORS = 4096;

export const TcpState = { FIN_WAIT2: 5, CLOSE: 7 } as const;

/** The descriptors that have been found already, which a search need not ask about. */
const found = new Set<number>();

export class TcpSocket {
  private constructor(private readonly fd: number) {
    found.add(fd);
  }

  /**
   * Deno does not tell a connection's descriptor, so it is found by its two addresses. Undefined
   * if the connection has been reset already, since it then has no peer.
   */
  static of({ localAddr, remoteAddr }: Deno.TcpConn): TcpSocket | undefined {
    for (let fd = 0, free = 0; free < MOST_FREE_DESCRIPTORS; fd++) {
      if (found.has(fd)) continue;
      if (getOption(fd, SOL_SOCKET, SO_TYPE) === undefined) {
        if (errno() === Errno.EBADF) free++;
      } else if (
        isSame(addressOf(fd, "peer"), remoteAddr) && isSame(addressOf(fd, "local"), localAddr)
      ) return new TcpSocket(fd);
    }
  }

  /** It is the first byte of `struct tcp_info`. */
  get state(): number {
    return getOption(this.fd, IPPROTO_TCP, TCP_INFO)! & 0xff;
  }

  /** Whether the kernel sends a reset in place of a FIN if this process dies. */
  resetOnExit(isOn: boolean): void {
    const linger = Uint32Array.of(Number(isOn), 0);
    checked(libc().setsockopt(this.fd, SOL_SOCKET, SO_LINGER, linger, 8), "Cannot set SO_LINGER");
  }

  /**
   * Sends a reset now, by disconnecting. SO_LINGER is not enough for that: Deno shuts a socket
   * down before it closes it, so a FIN would go first.
   */
  reset(): void {
    libc().connect(this.fd, NO_ADDRESS, NO_ADDRESS.length);
  }

  /** Call as the connection is closed, since its number may go to another at once. */
  forget(): void {
    found.delete(this.fd);
  }
}

function isSame(end: SocketAddress | undefined, { hostname, port }: Deno.NetAddr): boolean {
  return end?.port === port && end.address === parseAddress(hostname);
}
