/** Listens for redirected queries, and limits how much of the agent's time they take. */
import type { Zone } from "../../../rules/dns/mod.ts";
import { Mutex, sleep, TokenBucket } from "../../async/mod.ts";
import { type Client, ConnectionLimit, type Phase } from "../../http/connection_limit.ts";
import { dnsLimit } from "../../linux/descriptors.ts";
import { growUdpQueue } from "../../linux/sockets/listeners.ts";
import { describeError, log } from "../../log/mod.ts";
import type { Series } from "../../metrics/registry.ts";
import { Forwarder } from "./forwarder.ts";
import { readFramed, writeFramed } from "./framing.ts";
import { MAX_UDP_BYTES, type Transport } from "./messages.ts";
import { Responder } from "./responder.ts";

/** This is room for some two thousand queries, which may come at once or during a long commit. */
const QUEUE_BYTES = 1 << 20;
/**
 * Queries get three quarters of the agent's time at most, in turns of a few milliseconds. A socket
 * with queries waiting answers at once, so a flood would otherwise never let the event loop turn.
 */
const SHARE = { msPerToken: 4 / 3, burst: 1.5 };
const RECEIVE_RETRY_MS = 10;

const IDLE: Phase = { safeMs: 0, limitMs: 10_000, ending: "idle" };
const REPLYING: Phase = { safeMs: 2000, limitMs: 5000, ending: "slow" };

export interface DnsListener {
  /** Resolves once the port is free. */
  close(): Promise<void>;
}

export class DnsServer {
  readonly #responder: Responder;
  /** TCP clients wait for their share one at a time, or all would wake and work together. */
  readonly #tcpTurns = new Mutex();
  readonly #connections = new ConnectionLimit("dns", {
    limit: dnsLimit,
    fix: "Idle connections are closed to admit new ones",
  });
  readonly #time = new TokenBucket(SHARE);

  constructor(zone: () => Zone, clusterIPs: readonly string[], answers: Series) {
    this.#responder = new Responder(zone, new Forwarder(clusterIPs), answers);
  }

  listen(hostname: string, port: number): DnsListener {
    using opened = new DisposableStack();
    const socket = Deno.listenDatagram({ transport: "udp", hostname, port });
    opened.defer(() => socket.close());
    const listener = Deno.listen({ hostname, port });
    opened.move();
    growUdpQueue({ address: hostname, port }, QUEUE_BYTES);
    const closing = new AbortController();
    const servingUdp = this.#serveUdp(socket, closing.signal);
    const closeTcp = this.#connections.accept(listener, (client) => this.#serveTcp(client));
    return {
      close: async () => {
        closing.abort();
        socket.close();
        this.#connections.endClients(listener);
        await Promise.all([servingUdp, closeTcp()]);
      },
    };
  }

  /** While this rests, datagrams wait in the socket's queue, and the kernel drops any excess. */
  async #serveUdp(socket: Deno.DatagramConn, stop: AbortSignal): Promise<void> {
    const buffer = new Uint8Array(MAX_UDP_BYTES);
    // A reply that cannot be sent is lost, as it could be on the wire.
    const send = (reply: Uint8Array, to: Deno.Addr): Promise<unknown> =>
      socket.send(reply, to).catch(() => {});
    while (!stop.aborted) {
      const received = await socket.receive(buffer).catch(() => sleep(RECEIVE_RETRY_MS));
      if (!received) continue;
      const [start, [message, client]] = [performance.now(), received];
      const reply = this.#respond(message.slice(), "udp");
      if (reply instanceof Promise) reply.then((late) => late && send(late, client));
      else if (reply) await send(reply, client);
      this.#time.takeTimeSince(start);
      if (this.#time.waitMs) await sleep(this.#time.waitMs);
    }
  }

  async #serveTcp(client: Client<Deno.TcpConn>): Promise<void> {
    const { connection } = client;
    connection.setNoDelay(true);
    for (;;) {
      client.enter(IDLE);
      const message = await readFramed(connection, MAX_UDP_BYTES);
      if (!message) return;
      client.enter(REPLYING);
      await this.#tcpTurns.run(() => this.#time.waitMs ? sleep(this.#time.waitMs) : undefined);
      const start = performance.now();
      const replying = this.#respond(message, "tcp");
      this.#time.takeTimeSince(start);
      const reply = await replying;
      if (!reply) return;
      await writeFramed(connection, reply);
    }
  }

  /** No query may end the agent, which has all of the node's Services in its care. */
  #respond(
    message: Uint8Array,
    transport: Transport,
  ): Uint8Array | Promise<Uint8Array | undefined> | undefined {
    const failed = (error: unknown): undefined => {
      log.debug("Cannot answer a DNS query", { error: describeError(error) });
      return this.#responder.count("malformed");
    };
    try {
      const reply = this.#responder.respond(message, transport);
      return reply instanceof Promise ? reply.catch(failed) : reply;
    } catch (error) {
      return failed(error);
    }
  }
}
