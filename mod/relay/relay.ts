/**
 * Relays TCP NodePorts on 127.0.0.1 and ::1. The kernel could DNAT these only with route_localnet,
 * which would open every loopback service to the LAN, and cannot for IPv6. So a rule redirects them
 * all to one port, and conntrack says which NodePort each client dialled.
 */
import { type Family, LOOPBACK } from "../../rules/model/mod.ts";
import type { Ruleset } from "../../rules/nft/mod.ts";
import type { Frontend } from "../../rules/select/mod.ts";
import type { Dataplane } from "../dataplane/dataplane.ts";
import type { Committed } from "../dataplane/reconciler.ts";
import { Binding } from "../http/binding.ts";
import {
  type Client,
  ConnectionLimit,
  type Listener,
  type Phase,
  rateLimitedWarning,
} from "../http/connection_limit.ts";
import { relayedLimit, reserveDescriptors } from "../linux/descriptors.ts";
import { connect, type Destination } from "../linux/sockets/connect.ts";
import { describeError } from "../log/mod.ts";
import { RelayedConnection, splice } from "./connection.ts";

const MAX_CONNECTIONS = 1024;
const CONNECT_TIMEOUT_MS = 5000;
const MAX_ATTEMPTS = 3;
const MAX_WAIT_FOR_SLOT_MS = 2000;
/** The phase until the client sends its first byte, even if the backend has sent a greeting. */
const UNUSED: Phase = { safeMs: 0, limitMs: 3_600_000, ending: "idle" };
const USED: Phase = { ...UNUSED, safeMs: 5000 };

export interface RelayedPort {
  readonly endpoints: readonly Destination[];
  readonly affinitySeconds?: number;
  /** The endpoints whose node is down. No rule resets the relay's connections to them. */
  readonly onDownNodes?: readonly Destination[];
}

interface OpenConnection {
  readonly nodePort: number;
  readonly endpoint: Destination;
}

interface Balancer {
  readonly nodePort: number;
  relayed: RelayedPort;
  /** Every client is this host, so affinity has one choice to remember. */
  chosen?: { readonly endpoint: Destination; readonly at: number };
}

export class LocalhostRelay {
  readonly #balancers = { ip: new Map<number, Balancer>(), ip6: new Map<number, Balancer>() };
  readonly #bindings = new Map<Family, Binding>();
  readonly #open = new Map<Client<RelayedConnection>, OpenConnection>();
  #port = 0;
  readonly #limit: ConnectionLimit;
  readonly #warn = rateLimitedWarning();

  constructor(
    /** Returns the port that a client dialled, or undefined if its conntrack entry has gone. */
    private readonly dialledPort: (client: Deno.TcpConn) => number | undefined,
    maxConnections = MAX_CONNECTIONS,
  ) {
    this.#limit = new ConnectionLimit("relay", {
      limit: () => Math.min(maxConnections, relayedLimit()),
      maxWaitMs: MAX_WAIT_FOR_SLOT_MS,
      fix: "Idle connections to localhost NodePorts are reset or, if none is idle, new ones. " +
        "Point busy clients at the ClusterIP or the node's address",
    });
  }

  /** Sets the port that the rules redirect to. It is open only while a NodePort has endpoints. */
  listenOn(port: number): void {
    this.#port = port;
    for (const family of this.#bindings.keys()) this.#rebind(family);
  }

  /** Sets a NodePort's endpoints. Open connections are left alone, unless their node is down. */
  set(family: Family, port: number, relayed: RelayedPort | undefined): void {
    const balancers = this.#balancers[family];
    const current = balancers.get(port);
    if (!relayed?.endpoints.length) balancers.delete(port);
    else if (current) current.relayed = relayed;
    else balancers.set(port, { nodePort: port, relayed });
    this.#rebind(family);
    const dead = relayed?.onDownNodes;
    for (const [client, { nodePort, endpoint }] of dead ? this.#open : []) {
      if (nodePort === port && dead!.some((each) => isSame(each, endpoint))) client.end();
    }
  }

  /** Stops listening, and resets the open connections. */
  close(): void {
    for (const binding of this.#bindings.values()) binding.close();
    this.#bindings.clear();
    this.#limit.endClients();
  }

  #rebind(family: Family): void {
    const current = this.#bindings.get(family);
    const port = this.#balancers[family].size ? this.#port : undefined;
    if (current?.address.port === port) return;
    current?.close();
    if (port === undefined) return void this.#bindings.delete(family);
    const address = { hostname: LOOPBACK[family], port };
    const purpose = "localhost NodePorts (--localhost-relay-port)";
    const binding = new Binding(
      purpose,
      address,
      (at) => this.#limit.accept(listen(at), (client) => this.#relay(client, family)),
    );
    this.#bindings.set(family, binding);
  }

  /** Closes both sides at the end, which resets any side that has not been sent a FIN. */
  async #relay(client: Client<RelayedConnection>, family: Family): Promise<void> {
    const { connection } = client;
    const ended = new AbortController();
    let backend: RelayedConnection | undefined;
    client.enter(UNUSED);
    client.onEnd = () => {
      ended.abort();
      backend?.close();
    };
    const giveBack = reserveDescriptors("relayed");
    try {
      const balancer = this.#balancerOf(connection.tcp, family);
      backend = balancer && await this.#connect(client, balancer, ended.signal);
      if (!backend) return;
      await splice(
        connection,
        backend,
        (from) => client.enter(from === connection ? USED : client.phase!),
      );
    } finally {
      this.#open.delete(client);
      backend?.close();
      giveBack();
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

  /** Tries several endpoints. The client's handshake is complete, so it will not resend its SYN. */
  async #connect(
    client: Client<RelayedConnection>,
    balancer: Balancer,
    stop: AbortSignal,
  ): Promise<RelayedConnection | undefined> {
    const failed: Destination[] = [];
    while (failed.length < MAX_ATTEMPTS && !stop.aborted) {
      const endpoint = choose(balancer, failed);
      if (!endpoint) return;
      try {
        const backend = await connect(endpoint, CONNECT_TIMEOUT_MS, stop);
        this.#open.set(client, { nodePort: balancer.nodePort, endpoint });
        return new RelayedConnection(backend);
      } catch {
        failed.push(endpoint);
      }
    }
  }
}

function listen(address: Deno.TcpListenOptions): Listener<RelayedConnection> {
  const listener = Deno.listen(address);
  return {
    accept: async () => new RelayedConnection(await listener.accept()),
    close: () => listener.close(),
  };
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

/** Keeps the relay for NodePorts on localhost in step with the rules. */
export class RelayObserver {
  readonly #relay: LocalhostRelay;
  readonly #relayed = new Map<string, Frontend>();

  constructor(dataplane: Dataplane) {
    this.#relay = new LocalhostRelay((client) =>
      dataplane.originalPort(client.localAddr, client.remoteAddr)
    );
  }

  committed({ scope, changes, ruleset }: Committed): void {
    this.#relay.listenOn(ruleset.context.settings.relayPort);
    const touched = scope === "partial"
      ? changes.map(({ before, after }) => (after ?? before)!)
      : [...this.#relayed.values(), ...ruleset.frontends()];
    for (const frontend of touched) this.#update(frontend, ruleset);
  }

  close(): void {
    this.#relay.close();
  }

  #update({ id, type, family, port, servicePort }: Frontend, ruleset: Ruleset): void {
    if (type !== "nodePort" || servicePort.protocol !== "tcp") return;
    const isOn = ruleset.context.settings.nodePortAddresses.localhost;
    const frontend = isOn ? ruleset.table(family)?.claims.winner(id) : undefined;
    if (frontend) this.#relayed.set(`${family} ${id}`, frontend);
    else this.#relayed.delete(`${family} ${id}`);
    const { selection, affinitySeconds } = frontend ?? {};
    const { backends: endpoints, onDownNodes } = selection ?? {};
    this.#relay.set(family, port, endpoints && { endpoints, affinitySeconds, onDownNodes });
  }
}
