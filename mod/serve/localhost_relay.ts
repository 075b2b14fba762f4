/**
 * TCP NodePorts on 127.0.0.1 and ::1. The kernel could translate these only with route_localnet,
 * which would open every loopback service to the neighbours, and never for IPv6.
 */
import type { Family } from "../../rules/model.ts";
import type { ListenAddress } from "../config/settings.ts";
import { log } from "../log/log.ts";
import { Binding, type Close } from "./binding.ts";
import { connect, splice, type Target } from "./tcp.ts";

const LOOPBACK: Record<Family, string> = { ip: "127.0.0.1", ip6: "::1" };
const MAX_CONNECTIONS = 1024;
const CONNECT_TIMEOUT_MS = 5000;
const MAX_ATTEMPTS = 3;
const ACCEPT_RETRY_MS = 100;
const WARNING_INTERVAL_MS = 60_000;

export interface RelayedPort {
  readonly endpoints: readonly Target[];
  readonly affinitySeconds?: number;
}

interface Route {
  relayed: RelayedPort;
  /** Every client is this host, so affinity has one choice to remember. */
  chosen?: { readonly endpoint: Target; readonly at: number };
}

export class LocalhostRelay {
  readonly #ports = new Map<string, { route: Route; binding: Binding }>();
  readonly #clients = new Set<Deno.TcpConn>();
  readonly #closing = new AbortController();
  #warnedAt = -Infinity;

  constructor(private readonly maxConnections = MAX_CONNECTIONS) {}

  /** With no endpoints nothing listens, so the kernel refuses. Open connections are left alone. */
  set(family: Family, port: number, relayed: RelayedPort | undefined): void {
    const key = `${family} ${port}`;
    const current = this.#ports.get(key);
    if (!relayed?.endpoints.length) {
      current?.binding.close();
      this.#ports.delete(key);
    } else if (current) {
      current.route.relayed = relayed;
    } else {
      const route = { relayed };
      const address = { hostname: LOOPBACK[family], port };
      const binding = new Binding("a localhost NodePort", address, (at) => this.#listen(at, route));
      this.#ports.set(key, { route, binding });
    }
  }

  /** Ends open connections too. */
  close(): void {
    this.#closing.abort();
    for (const { binding } of this.#ports.values()) binding.close();
    this.#ports.clear();
    for (const client of this.#clients) this.#release(client);
  }

  #listen(address: ListenAddress, route: Route): Close {
    const listener = Deno.listen(address);
    let isOpen = true;
    (async (): Promise<void> => {
      while (isOpen) {
        try {
          this.#relay(await listener.accept(), route);
        } catch {
          // Out of descriptors, most likely; the client waits in the backlog.
          if (isOpen) await new Promise((resolve) => setTimeout(resolve, ACCEPT_RETRY_MS));
        }
      }
    })();
    return () => {
      isOpen = false;
      listener.close();
    };
  }

  async #relay(client: Deno.TcpConn, route: Route): Promise<void> {
    this.#clients.add(client);
    try {
      if (this.#clients.size > this.maxConnections) return this.#warnOfLimit();
      using backend = await this.#connect(route);
      if (backend) await splice(client, backend);
    } catch {
      // A reset from either side ends both.
    } finally {
      this.#release(client);
    }
  }

  #release(client: Deno.TcpConn): void {
    if (this.#clients.delete(client)) client.close();
  }

  /** The client's handshake is over, so it cannot try again by itself: try other endpoints. */
  async #connect(route: Route): Promise<Deno.TcpConn | undefined> {
    const failed: Target[] = [];
    while (failed.length < MAX_ATTEMPTS) {
      const endpoint = choose(route, failed);
      if (!endpoint) return;
      try {
        return await connect(endpoint, CONNECT_TIMEOUT_MS, this.#closing.signal);
      } catch {
        failed.push(endpoint);
      }
    }
  }

  #warnOfLimit(): void {
    if (performance.now() - this.#warnedAt < WARNING_INTERVAL_MS) return;
    this.#warnedAt = performance.now();
    log.warn(
      `Localhost NodePorts are at their limit of ${this.maxConnections} connections, and new ones ` +
        "are closed. Point busy clients at the ClusterIP or the node's address",
    );
  }
}

function choose(route: Route, failed: readonly Target[]): Target | undefined {
  const { relayed: { endpoints, affinitySeconds = 0 }, chosen } = route;
  const usable = endpoints.filter((each) => !failed.some((other) => isSame(each, other)));
  const now = performance.now();
  const sticks = chosen && now - chosen.at < affinitySeconds * 1000 &&
    usable.some((each) => isSame(each, chosen.endpoint));
  const endpoint = sticks ? chosen.endpoint : usable[Math.floor(Math.random() * usable.length)];
  route.chosen = endpoint && { endpoint, at: now };
  return endpoint;
}

function isSame(one: Target, other: Target): boolean {
  return one.address === other.address && one.port === other.port;
}
