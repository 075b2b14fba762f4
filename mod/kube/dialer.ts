/** Opens connections. At first a slow server looks like a dead one, so it hedges between the two. */
import { parseAddress } from "../../rules/model/mod.ts";
import { sleep } from "../async/mod.ts";
import { resolveName } from "../linux/sockets/resolver.ts";
import { Connection } from "./connection.ts";
import type { Access } from "./credentials/access.ts";
import type { Credentials } from "./credentials/credentials.ts";
import { silence, SilenceError } from "./failure.ts";
import type { Timing } from "./timing.ts";
import { hostOf, portOf, proxyFor } from "./transport/proxy.ts";

const SLOWEST_GREETING_MS = 60_000;
/** How much later than the quickest of a name's addresses another may answer. */
const SPREAD_MS = 500;

interface Attempt {
  readonly connection: Connection;
  /** Never rejects. */
  readonly ended: Promise<Attempt & { readonly error?: unknown }>;
}

export class Dialer {
  /** By server, the one attempt that is left to take its time. */
  readonly #slow = new Map<string, Attempt>();
  #retries = 0;

  constructor(private readonly timing: Timing) {}

  /** Whichever answers first, of `server` and those that were too slow for an earlier call. */
  async connect(
    server: string,
    credentials: Credentials,
    signal: AbortSignal,
  ): Promise<Connection> {
    await credentials.current(signal);
    const fresh = this.#attempt(server, credentials);
    const attempts = [...this.#slow.values(), fresh];
    const waiting = new AbortController();
    const stop = (): void => waiting.abort();
    signal.addEventListener("abort", stop);
    if (signal.aborted) stop();
    const first = await Promise.race([
      ...attempts.map(({ ended }) => ended),
      sleep(this.timing.connectMs, waiting.signal).then(() => undefined),
    ]);
    stop();
    signal.removeEventListener("abort", stop);

    const connected = first && !first.error ? first.connection : undefined;
    this.#slow.clear();
    for (const attempt of attempts) {
      const { connection } = attempt;
      const goesOn = !connected && connection !== first?.connection &&
        !this.#slow.has(connection.server);
      if (goesOn) this.#slow.set(connection.server, attempt);
      else if (connection !== connected) connection.close();
    }
    this.#retries = connected ? 0 : this.#retries + 1;
    if (connected) return connected;
    const wasAnswered = first && !(first.error instanceof SilenceError);
    throw wasAnswered ? first.error : silence(server, this.timing.connectMs);
  }

  close(): void {
    for (const { connection } of this.#slow.values()) connection.close();
    this.#slow.clear();
  }

  #attempt(server: string, credentials: Credentials): Attempt {
    const connection = new Connection(server, credentials, this.timing);
    const wasSilent = this.#slow.has(server);
    // Now and then another path, so that a fault of /version alone holds nothing up.
    const path = this.#retries % 3 === 1 ? "/api" : undefined;
    const greet = async (): Promise<void> => {
      if (wasSilent) await chooseAddress(connection, credentials.access);
      noteAddresses(connection, credentials.access);
      await connection.greet(SLOWEST_GREETING_MS, path);
    };
    const attempt: Attempt = {
      connection,
      ended: greet().then(() => attempt, (error) => ({ ...attempt, error })),
    };
    return attempt;
  }
}

/** The heartbeat finds the connection's sockets by them. No request waits for the answer. */
function noteAddresses(connection: Connection, { proxyUrl }: Access): void {
  const server = new URL(connection.server);
  if (parseAddress(hostOf(server)) || proxyFor(server, proxyUrl)) return;
  // Without them, watches end in quick turn, as they do through a proxy.
  resolveName(hostOf(server)).then((addresses) => connection.resolved = addresses, () => {});
}

/**
 * Deno's client gives each of a name's addresses the kernel's two minutes before it tries the next,
 * in an order that cannot be foretold. So where any is silent, one that answers is chosen.
 */
export async function chooseAddress(connection: Connection, { proxyUrl }: Access): Promise<void> {
  const server = new URL(connection.server);
  const firstHop = proxyFor(server, proxyUrl) ?? server;
  if (parseAddress(hostOf(firstHop))) return;
  const done = new AbortController();
  const signal = AbortSignal.any([connection.signal, done.signal]);
  try {
    const addresses = await resolveName(hostOf(firstHop));
    if (addresses.length < 2) return;
    const calls = addresses.map(async (address) => {
      (await Deno.connect({ hostname: address, port: portOf(firstHop), signal })).close();
      return address;
    });
    const quickest = await Promise.any(calls);
    const allAnswered = await Promise.race([Promise.allSettled(calls), sleep(SPREAD_MS, signal)]);
    if (!allAnswered) connection.address = quickest;
  } catch {
    // The request meets the same fault, and names it.
  } finally {
    done.abort();
  }
}
