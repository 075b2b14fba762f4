/**
 * TCP NodePorts on 127.0.0.1 and ::1. The kernel could translate these only with route_localnet,
 * which would open every loopback service to the neighbours, and never for IPv6. So a rule sends
 * them all to one port, and conntrack says which each client asked for.
 */
import { type Family, LOOPBACK } from "../../rules/model/mod.ts";
import { sleep } from "../async/mod.ts";
import type { ListenAddress } from "../config/settings.ts";
import { describeError, log } from "../log/mod.ts";
import { Binding, type Close } from "./binding.ts";
import { connect, type Destination, splice } from "./tcp.ts";

const MAX_CONNECTIONS = 1024;
const CONNECT_TIMEOUT_MS = 5000;
const MAX_ATTEMPTS = 3;
const ACCEPT_RETRY_MS = 100;
const WARNING_INTERVAL_MS = 60_000;

export interface RelayedPort {
  readonly endpoints: readonly Destination[];
  readonly affinitySeconds?: number;
}

interface Balancer {
  relayed: RelayedPort;
  /** Every client is this host, so affinity has one choice to remember. */
  chosen?: { readonly endpoint: Destination; readonly at: number };
}

export class LocalhostRelay {
  readonly #balancers = { ip: new Map<number, Balancer>(), ip6: new Map<number, Balancer>() };
  readonly #bindings = new Map<Family, Binding>();
  #port = 0;
  readonly #clients = new Set<Deno.TcpConn>();
  readonly #closing = new AbortController();
  #warnedAt = -Infinity;

  constructor(
    /** The port that a client dialled, unless it has gone already. */
    private readonly dialledPort: (client: Deno.TcpConn) => number | undefined,
    private readonly maxConnections = MAX_CONNECTIONS,
  ) {}

  /** Where the rules send the connections. It is held only while there is something to relay. */
  listenOn(port: number): void {
    this.#port = port;
    for (const family of this.#bindings.keys()) this.#rebind(family);
  }

  /** Open connections are left alone. */
  set(family: Family, port: number, relayed: RelayedPort | undefined): void {
    const balancers = this.#balancers[family];
    const current = balancers.get(port);
    if (!relayed?.endpoints.length) balancers.delete(port);
    else if (current) current.relayed = relayed;
    else balancers.set(port, { relayed });
    this.#rebind(family);
  }

  /** Ends open connections too. */
  close(): void {
    this.#closing.abort();
    for (const binding of this.#bindings.values()) binding.close();
    this.#bindings.clear();
    for (const client of this.#clients) this.#release(client);
  }

  #rebind(family: Family): void {
    const current = this.#bindings.get(family);
    const port = this.#balancers[family].size ? this.#port : undefined;
    if (current?.address.port === port) return;
    current?.close();
    if (port === undefined) return void this.#bindings.delete(family);
    const address = { hostname: LOOPBACK[family], port };
    const purpose = "localhost NodePorts (--localhost-relay-port)";
    this.#bindings.set(family, new Binding(purpose, address, (at) => this.#listen(at, family)));
  }

  #listen(address: ListenAddress, family: Family): Close {
    const listener = Deno.listen(address);
    let isOpen = true;
    (async (): Promise<void> => {
      while (isOpen) {
        try {
          this.#relay(await listener.accept(), family);
        } catch {
          // Out of descriptors, most likely; the client waits in the backlog.
          if (isOpen) await sleep(ACCEPT_RETRY_MS);
        }
      }
    })();
    return () => {
      isOpen = false;
      listener.close();
    };
  }

  async #relay(client: Deno.TcpConn, family: Family): Promise<void> {
    this.#clients.add(client);
    try {
      if (this.#clients.size > this.maxConnections) {
        return this.#warn(
          `Localhost NodePorts are at their limit of ${this.maxConnections} connections, and new ` +
            "ones are closed. Point busy clients at the ClusterIP or the node's address",
        );
      }
      const balancer = this.#balancerOf(client, family);
      using backend = balancer && await this.#connect(balancer);
      if (backend) await splice(client, backend);
    } catch {
      // A reset from either side ends both.
    } finally {
      this.#release(client);
    }
  }

  #balancerOf(client: Deno.TcpConn, family: Family): Balancer | undefined {
    try {
      const port = this.dialledPort(client);
      return port === undefined ? undefined : this.#balancers[family].get(port);
    } catch (error) {
      this.#warn(
        `Cannot tell which localhost NodePort a client wants: ${describeError(error)}. ` +
          "Load the nf_conntrack_netlink module, as `edgeproxy setup` does",
      );
    }
  }

  #release(client: Deno.TcpConn): void {
    if (this.#clients.delete(client)) client.close();
  }

  /** The client's handshake is over, so it cannot try again by itself: try other endpoints. */
  async #connect(balancer: Balancer): Promise<Deno.TcpConn | undefined> {
    const failed: Destination[] = [];
    while (failed.length < MAX_ATTEMPTS) {
      const endpoint = choose(balancer, failed);
      if (!endpoint) return;
      try {
        return await connect(endpoint, CONNECT_TIMEOUT_MS, this.#closing.signal);
      } catch {
        failed.push(endpoint);
      }
    }
  }

  #warn(message: string): void {
    if (performance.now() - this.#warnedAt < WARNING_INTERVAL_MS) return;
    this.#warnedAt = performance.now();
    log.warn(message);
  }
}

function choose(balancer: Balancer, failed: readonly Destination[]): Destination | undefined {
  const { relayed: { endpoints, affinitySeconds = 0 }, chosen } = balancer;
  const usable = endpoints.filter((each) => !failed.some((other) => isSame(each, other)));
  const now = performance.now();
  const sticks = chosen && now - chosen.at < affinitySeconds * 1000 &&
    usable.some((each) => isSame(each, chosen.endpoint));
  const endpoint = sticks ? chosen.endpoint : usable[Math.floor(Math.random() * usable.length)];
  balancer.chosen = endpoint && { endpoint, at: now };
  return endpoint;
}

function isSame(one: Destination, other: Destination): boolean {
  return one.address === other.address && one.port === other.port;
}
