/** A UDP socket for an exchange with one DNS server. */
import { parseAddress } from "../../rules/model/mod.ts";
import type { Destination } from "../linux/sockets/connect.ts";

/** A forged reply would have to guess this as well as the socket's port (RFC 5452). */
export function randomId(): number {
  return crypto.getRandomValues(new Uint16Array(1))[0];
}

/** A resolver's link-local address comes with its interface, as in `fe80::1%eth0`. */
export function withoutScope(address: string): string | undefined {
  return parseAddress(address.replace(/%.*/, ""));
}

export class UdpClient {
  readonly #socket: Deno.DatagramConn;
  #isClosed = false;

  constructor(private readonly server: Destination) {
    const hostname = server.address.includes(":") ? "::" : "0.0.0.0";
    this.#socket = Deno.listenDatagram({ transport: "udp", hostname, port: 0 });
  }

  async send(message: Uint8Array): Promise<void> {
    const { address: hostname, port } = this.server;
    await this.#socket.send(message, { transport: "udp", hostname, port });
  }

  /** Resolves to the server's next datagram, or to undefined once the socket is closed. */
  async receive(maxBytes: number): Promise<Uint8Array | undefined> {
    const buffer = new Uint8Array(maxBytes);
    while (!this.#isClosed) {
      const received = await this.#socket.receive(buffer).catch(() => undefined);
      if (!received) return undefined;
      // Deno cannot connect a UDP socket, so the kernel does not check the sender.
      const { hostname, port } = received[1] as Deno.NetAddr;
      const isServer = withoutScope(hostname) === withoutScope(this.server.address);
      if (isServer && port === this.server.port) return received[0];
    }
  }

  /** It may be called more than once. */
  readonly close = (): void => {
    if (!this.#isClosed) this.#socket.close();
    this.#isClosed = true;
  };
}
