/**
 * Opens connections. A slow server looks like a dead one at first, so an attempt that times out is
 * left running while the next one starts.
 */
import { parseAddress } from "../../rules/model/mod.ts";
import { sleep } from "../async/mod.ts";
import { resolveName } from "../linux/sockets/resolver.ts";
import { Connection } from "./connection.ts";
import type { Credentials } from "./credentials/credentials.ts";
import type { Access } from "./credentials/types.ts";
import { silence, SilenceError } from "./failure.ts";
import type { Timing } from "./timing.ts";
import { hostOf, portOf, proxyFor } from "./transport/proxy.ts";

const SLOW_ATTEMPT_MS = 60_000;
/** An address that answers this much later than the name's fastest counts as silent. */
const SPREAD_MS = 500;

interface Attempt {
  readonly connection: Connection;
  /** This never rejects: a failure is given as `error`. */
  readonly ended: Promise<Attempt & { readonly error?: unknown }>;
}

export class Dialer {
  /** For each server, the oldest attempt that has timed out and is still running. */
  readonly #slow = new Map<string, Attempt>();
  #retries = 0;

  constructor(private readonly timing: Timing) {}

  /** Returns the first to answer: a new attempt on `server`, or one left from an earlier call. */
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
      const keepsRunning = !connected && connection !== first?.connection &&
        !this.#slow.has(connection.server);
      if (keepsRunning) this.#slow.set(connection.server, attempt);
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
    // Every third attempt uses another path, in case only /version hangs.
    const path = this.#retries % 3 === 1 ? "/api" : undefined;
    const ping = async (): Promise<void> => {
      if (wasSilent) await chooseAddress(connection, credentials.access);
      resolveAddresses(connection, credentials.access);
      await connection.ping(SLOW_ATTEMPT_MS, path);
    };
    const attempt: Attempt = {
      connection,
      ended: ping().then(() => attempt, (error) => ({ ...attempt, error })),
    };
    return attempt;
  }
}

/** Resolves the server's name in the background, so that keepalive can find its sockets. */
function resolveAddresses(connection: Connection, { proxyUrl }: Access): void {
  const server = new URL(connection.server);
  if (parseAddress(hostOf(server)) || proxyFor(server, proxyUrl)) return;
  // If that fails, short watches detect a dead connection instead, as they do through a proxy.
  resolveName(hostOf(server)).then((addresses) => connection.resolved = addresses, () => {});
}

/**
 * Pins the connection to an address that answers, if any of the name's addresses is silent. Deno's
 * client tries them in an unpredictable order, and waits for the kernel's two-minute timeout on
 * each.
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
    const connects = addresses.map(async (address) => {
      (await Deno.connect({ hostname: address, port: portOf(firstHop), signal })).close();
      return address;
    });
    const quickest = await Promise.any(connects);
    const allAnswered = await Promise.race([
      Promise.allSettled(connects),
      sleep(SPREAD_MS, signal),
    ]);
    if (!allAnswered) connection.address = quickest;
  } catch {
    // The request will fail in the same way, and report the cause.
  } finally {
    done.abort();
  }
}
