/**
 * How a silent connection is told from a dead one. Where the kernel's keepalive can vouch for the
 * link, watches are long and a rare ping vouches for the server. Elsewhere watches end in quick turn.
 */
import { attempt } from "../async/mod.ts";
import { keepAliveTo } from "../linux/sockets/keepalive.ts";
import type { Connection } from "./connection.ts";
import type { Timing } from "./timing.ts";
import { hostOf, portOf, proxyFor } from "./transport/proxy.ts";

/** Between probes that get no answer. */
const PROBE_MS = 1000;

/**
 * Its answer is two bytes, and the server does not queue it under load. It goes with credentials:
 * the server ends an HTTP/2 connection that carries an anonymous request.
 */
const PING_PATH = "/livez";

export class Heartbeat {
  /** Absent until there are pings. */
  #periodMs?: number;
  #slackMs = 0;
  #sentAt = 0;
  /** From the ping before the last to the last, and from that to the next. */
  readonly #gapsMs = { last: 0, next: 0 };
  #timer?: ReturnType<typeof setTimeout>;
  #pinging?: Promise<void>;

  /** `answered` is told when a ping was sent, and returns whether to send the next one soon. */
  constructor(
    private readonly connection: Connection,
    private readonly proxyUrl: string | undefined,
    private readonly timing: Timing,
    private readonly answered: (sentAt: number) => boolean,
  ) {}

  /** How long the state's age may run before a ping resets it. Zero without pings. */
  get gapMs(): number {
    return Math.max(this.#gapsMs.last, this.#gapsMs.next);
  }

  /** How long the round of watches is to be, from now on. */
  roundMs(): number {
    const { watchMs, longWatchMs, pingMs, lonePingMs } = this.timing;
    // With several sockets, a ping on one would not speak for the others.
    const periodMs = this.keepAlive() === 1 ? pingMs : lonePingMs;
    if (!periodMs) return watchMs;
    if (!this.#periodMs) {
      this.#sentAt = performance.now();
      this.#plan(periodMs);
      this.connection.signal.addEventListener("abort", () => clearTimeout(this.#timer));
    }
    this.#periodMs = periodMs;
    return longWatchMs;
  }

  /** Returns how many sockets it covers. */
  keepAlive(): number {
    const { connection, timing: { keepaliveMs: idleMs, graceMs } } = this;
    const server = new URL(connection.server);
    // A proxy would answer the probes, with or without an uplink. Plain HTTP takes many sockets.
    if (proxyFor(server, this.proxyUrl) || server.protocol !== "https:") return 0;
    this.#slackMs = connection.liveness.slackMs;
    const keepalive = { idleMs, graceMs: graceMs - PROBE_MS + this.#slackMs };
    let sockets = 0;
    for (const address of new Set([connection.address ?? hostOf(server), ...connection.resolved])) {
      sockets += attempt(() => keepAliveTo(address, portOf(server), keepalive)) ?? 0;
    }
    if (sockets) connection.keepaliveMs = idleMs;
    return sockets;
  }

  /** Pings now, unless the last was within `ms`. Never rejects. */
  async confirm(ms: number): Promise<void> {
    if (this.#periodMs && performance.now() - this.#sentAt >= ms) await this.#ping();
  }

  /** It shows that the server lives, but not the state's age, so a ping waits only so long. */
  bookmarked(): void {
    const periodMs = this.#periodMs;
    if (!periodMs || this.#pinging || this.#gapsMs.next < periodMs) return;
    this.#plan(periodMs + Math.min(periodMs, performance.now() - this.#sentAt));
  }

  #ping(): Promise<void> {
    const { connection, timing: { graceMs, watchMs } } = this;
    if (this.#pinging) return this.#pinging;
    clearTimeout(this.#timer);
    this.#gapsMs.last = performance.now() - this.#sentAt;
    const sentAt = this.#sentAt = performance.now();
    return this.#pinging = connection.greet(graceMs, PING_PATH).then(() => {
      this.#pinging = undefined;
      this.#plan(Math.min(this.#periodMs!, this.answered(sentAt) ? watchMs / 4 : Infinity));
      if (Math.abs(connection.liveness.slackMs - this.#slackMs) >= PROBE_MS) this.keepAlive();
    }).catch((error) => connection.close(error));
  }

  #plan(gapMs: number): void {
    if (this.connection.signal.aborted) return;
    this.#gapsMs.next = gapMs;
    clearTimeout(this.#timer);
    this.#timer = setTimeout(
      () => this.#ping(),
      Math.max(0, this.#sentAt + gapMs - performance.now()),
    );
  }
}
