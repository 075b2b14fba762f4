/** Accepting clients: so many at a time, the idlest giving way to a newcomer, whatever fails. */
import { atMost, Mutex, sleep, TimeShare } from "../async/mod.ts";
import { describeError, log } from "../log/mod.ts";
import type { MetricSink, Sample } from "../metrics/registry.ts";
import type { Close } from "./binding.ts";
import { Client, type Closable, type Ending } from "./client.ts";

const LISTENERS = ["health", "metrics", "health_check", "control", "relay"] as const;
export type ListenerName = typeof LISTENERS[number];

const ACCEPT_RETRY_MS = 100;
const LOOK_AGAIN_MS = 50;
const WARNING_INTERVAL_MS = 60_000;
/** Each client has time to speak, and yet a full backlog of silent ones clears in half a second. */
const SAFE_MS_PER_PLACE = 1;

const counts = Object.fromEntries(LISTENERS.map((name) => [name, {
  ended: { idle: 0, slow: 0, crowded_out: 0, refused: 0 },
  failedAccepts: 0,
}])) as Record<ListenerName, { ended: Record<Ending, number>; failedAccepts: number }>;

/** Since the start, for each kind of listener. */
export function clientCounts(): Readonly<typeof counts> {
  return counts;
}

export interface ConnectionRules {
  readonly limit: () => number;
  /** A newcomer that would have to wait longer than this for a place is refused. */
  readonly patienceMs?: number;
  /** For the log, when it is full. */
  readonly fix: string;
}

export interface Listener<Connection> extends Closable {
  accept(): Promise<Connection>;
}

/** The clients of one kind of listener. */
export class ConnectionLimit {
  /** For all the work that they cause. */
  readonly time = new TimeShare();
  readonly #clients = new Map<Client<Closable>, Closable>();
  readonly #door = new Mutex();
  #placeFreed?: () => void;
  readonly #warnedAt = { full: -Infinity, failing: -Infinity };

  constructor(private readonly name: ListenerName, private readonly rules: ConnectionRules) {}

  get isFull(): boolean {
    return this.#clients.size >= this.rules.limit();
  }

  /** `attend` gives the client a phase at once, and settles soon after the client has ended. */
  accept<Connection extends Closable>(
    listener: Listener<Connection>,
    attend: (client: Client<Connection>) => Promise<void>,
  ): Close {
    let isOpen = true;
    let accepting: Promise<Connection | void>;
    const admit = async (connection: Connection): Promise<void> => {
      const client = new Client(connection, (why) => counts[this.name].ended[why]++);
      if (!await this.#makeRoom(() => isOpen)) return client.end(isOpen ? "refused" : undefined);
      // A reset is the client's own affair.
      attend(client).catch(() => {}).then(() => {
        client.end();
        this.#clients.delete(client);
        this.#placeFreed?.();
      });
      this.#clients.set(client, listener);
    };
    (async (): Promise<void> => {
      while (isOpen) {
        accepting = listener.accept().catch((error) => isOpen ? this.#failed(error) : undefined);
        const connection = await accepting;
        if (connection) await this.#door.run(() => admit(connection));
        await (connection ? this.time.run(() => {}) : isOpen && sleep(ACCEPT_RETRY_MS));
      }
    })();
    return async () => {
      isOpen = false;
      listener.close();
      await accepting;
    };
  }

  /** Those of one listener, or all. */
  endClients(of?: Closable): void {
    for (const [client, listener] of this.#clients) if (!of || listener === of) client.end();
  }

  /** Meanwhile, further newcomers wait in the kernel's backlog. */
  async #makeRoom(isWanted: () => boolean): Promise<boolean> {
    while (isWanted() && this.isFull) {
      const { limit, fix, patienceMs = Infinity } = this.rules;
      this.#warn(
        "full",
        `The ${this.name} listener is at its limit of ${limit()} clients. ${fix}`,
      );
      const idlest = this.#idlest()!;
      const safeMs = Math.max(idlest.phase!.safeMs, limit() * SAFE_MS_PER_PLACE);
      const waitMs = idlest.since + safeMs - performance.now();
      if (waitMs > patienceMs) return false;
      if (waitMs <= 0) idlest.end("crowded_out");
      // Its descriptor is free only once the read under way has been called off.
      const freed = new Promise<void>((resolve) => this.#placeFreed = resolve);
      await atMost(waitMs > 0 ? Math.min(waitMs, LOOK_AGAIN_MS) : LOOK_AGAIN_MS, freed);
    }
    return isWanted();
  }

  #idlest(): Client<Closable> | undefined {
    let idlest: Client<Closable> | undefined;
    for (const each of this.#clients.keys()) {
      const order = idlest &&
        (each.phase!.safeMs - idlest.phase!.safeMs || each.since - idlest.since);
      if (order === undefined || order < 0) idlest = each;
    }
    return idlest;
  }

  /** Out of descriptors, most likely. The newcomer stays in the backlog. */
  #failed(error: unknown): void {
    counts[this.name].failedAccepts++;
    this.#warn(
      "failing",
      `The ${this.name} listener cannot accept a client, and will keep trying: ` +
        describeError(error),
    );
    const idlest = this.#idlest();
    if (idlest?.phase?.safeMs === 0) idlest.end("crowded_out");
  }

  #warn(about: "full" | "failing", message: string): void {
    if (performance.now() - this.#warnedAt[about] < WARNING_INTERVAL_MS) return;
    this.#warnedAt[about] = performance.now();
    log.warn(message);
  }
}

// deno-fmt-ignore
export function addListenerMetrics(metrics: MetricSink): void {
  metrics.read("counter", "edgeproxy_clients_ended_total",
    "Clients that a listener has ended or refused, by cause.", endedClients);
  metrics.read("counter", "edgeproxy_accept_failures_total",
    "Times a listener could not accept a client.", failedAccepts);
}

function endedClients(): Sample[] {
  return Object.entries(clientCounts()).flatMap(([listener, { ended }]) =>
    Object.entries(ended).map(([cause, value]) => ({ labels: { listener, cause }, value }))
  );
}

function failedAccepts(): Sample[] {
  return Object.entries(clientCounts())
    .map(([listener, { failedAccepts: value }]) => ({ labels: { listener }, value }));
}
