/** The HTTP server's loop for one connection, with a timeout on each phase. */
import { httpClientLimit } from "../linux/descriptors.ts";
import { TcpSocket } from "../linux/sockets/tcp.ts";
import { describeError, log } from "../log/mod.ts";
import type { Close } from "./binding.ts";
import { type Client, ConnectionLimit, type ListenerName, type Phase } from "./connection_limit.ts";
import { encodeHead, type ParsedRequest, parseRequest } from "./message.ts";

export type HttpListenerName = Exclude<ListenerName, "relay">;
/** For a long poll: extends the timeout to an hour, and resolves if the client hangs up. */
export type Park = () => Promise<unknown>;
/** It may return the same Response for many requests. */
export type Answerer = (request: ParsedRequest, park: Park) => Response | Promise<Response>;

const PHASES = {
  connected: { safeMs: 0, limitMs: 10_000, ending: "idle" },
  requesting: { safeMs: 0, limitMs: 10_000, ending: "slow" },
  // The client waits for the agent. The limit is longer than any command's own timeout.
  waiting: { safeMs: 5000, limitMs: 65_000, ending: "slow" },
  // A long poll may be evicted at once, since its client simply asks again.
  parked: { safeMs: 0, limitMs: 3_600_000 },
  responding: { safeMs: 0, limitMs: 20_000, ending: "slow" },
  keptAlive: { safeMs: 0, limitMs: 30_000, ending: "idle" },
  closing: { safeMs: 0, limitMs: 1000 },
} as const satisfies Record<string, Phase>;
/** A lossy LAN loses some of the resets with which peers give up their long polls. */
const PARKED_KEEPALIVE = { idleMs: 60_000, graceMs: 5000 };
const BUFFER_BYTES = 4096;
const ONE_WRITE_BYTES = 65_536;

const limits = new Map<HttpListenerName, ConnectionLimit>();
const bodies = new WeakMap<Response, Promise<Uint8Array>>();

/** Serves HTTP on the listener. Closing it ends its clients too. */
export function answerOn(listener: Deno.Listener, name: HttpListenerName, answer: Answerer): Close {
  const fix = "The idlest are closed to admit new ones. `ss -p` names their programs";
  const limit = limits.get(name) ?? new ConnectionLimit(name, { limit: httpClientLimit, fix });
  limits.set(name, limit);
  const stopAccepting = limit.accept(listener, (client) => serveClient(client, limit, answer));
  return () => {
    limit.endClients(listener);
    return stopAccepting();
  };
}

async function serveClient(
  client: Client,
  limit: ConnectionLimit,
  answer: Answerer,
): Promise<void> {
  const buffer = new Uint8Array(BUFFER_BYTES);
  const park: Park = () => {
    client.enter(PHASES.parked);
    const socket = TcpSocket.of(client.connection as Deno.TcpConn);
    socket?.keepAlive(PARKED_KEEPALIVE);
    socket?.forget();
    return client.connection.read(buffer).catch(() => {});
  };
  client.enter(PHASES.connected);
  for (let keepAlive = true; keepAlive; client.enter(PHASES.keptAlive)) {
    const request = await readRequest(client, limit, buffer);
    if (!request || client.hasEnded) return;
    client.enter(PHASES.waiting);
    const isRefused = typeof request === "number";
    const response = await new Promise<Response>((resolve, reject) => {
      client.onEnd = reject;
      // Only the synchronous part counts against the time share, and not the wait for the answer.
      limit.time.run(() =>
        resolve(
          isRefused
            ? new Response(null, { status: request })
            : orFailure(() => answer(request, park)),
        )
      );
    });
    // Close after a long poll. The read that waits for a hang-up would consume the next request.
    if (client.phase === PHASES.parked) return await respond(client, response, false, true);
    // A busy client is never evicted as idle, so at the limit it must reconnect and queue again.
    keepAlive = !isRefused && request.keepAlive && !limit.isFull;
    await respond(client, response, keepAlive, isRefused || request.method !== "HEAD");
  }
  // Closing with unread bytes would reset the connection, and the client could lose the response.
  client.enter(PHASES.closing);
  await client.connection.closeWrite();
  while (await client.connection.read(buffer)) await limit.time.run(() => {});
}

async function readRequest(
  client: Client,
  limit: ConnectionLimit,
  buffer: Uint8Array,
): Promise<ReturnType<typeof parseRequest>> {
  let bytes: Uint8Array = new Uint8Array();
  for (let length; (length = await client.connection.read(buffer));) {
    if (!bytes.length) client.enter(PHASES.requesting);
    bytes = joined(bytes, buffer.subarray(0, length));
    const request = parseRequest(bytes);
    if (request) return request;
    // Charge each read to the time share, so that sending a byte at a time cannot hog the agent.
    await limit.time.run(() => {});
  }
}

async function orFailure(answer: () => ReturnType<Answerer>): Promise<Response> {
  try {
    return await answer();
  } catch (error) {
    log.error("Cannot answer an HTTP request", { error: describeError(error) });
    return new Response("internal error\n", { status: 500 });
  }
}

async function respond(
  client: Client,
  response: Response,
  keepAlive: boolean,
  withBody: boolean,
): Promise<void> {
  if (!bodies.has(response)) bodies.set(response, response.bytes());
  const body = await bodies.get(response)!;
  const head = encodeHead(response, body.length, keepAlive);
  // A long body is written separately, so that it is not copied for each client that shares it.
  const whole = body.length < ONE_WRITE_BYTES ? [joined(head, body)] : [head, body];
  client.enter(PHASES.responding);
  for (let bytes of withBody ? whole : [head]) {
    while (bytes.length) bytes = bytes.subarray(await client.connection.write(bytes));
  }
}

function joined(first: Uint8Array, second: Uint8Array): Uint8Array {
  const bytes = new Uint8Array(first.length + second.length);
  bytes.set(first);
  bytes.set(second, first.length);
  return bytes;
}
