/** Attending to HTTP clients, each step within a time limit. */
import { httpClientLimit } from "../linux/descriptors.ts";
import { describeError, log } from "../log/mod.ts";
import type { Close } from "./binding.ts";
import type { Client, Phase } from "./client.ts";
import { ConnectionLimit, type ListenerName } from "./connection_limit.ts";
import { type Asked, encodeHead, parseRequest } from "./message.ts";

export type HttpListenerName = Exclude<ListenerName, "relay">;
/** For a long poll: lets the client wait far longer than usual, and resolves if it hangs up. */
export type Park = () => Promise<unknown>;
/** It may give one Response to many. */
export type Answerer = (asked: Asked, park: Park) => Response | Promise<Response>;

const PHASES = {
  connected: { safeMs: 0, limitMs: 10_000, ending: "idle" },
  asking: { safeMs: 0, limitMs: 10_000, ending: "slow" },
  // On us, and for longer than any command waits.
  waiting: { safeMs: 5000, limitMs: 65_000, ending: "slow" },
  // The first to give way in a crowd, since such a client simply asks again.
  parked: { safeMs: 0, limitMs: 3_600_000 },
  reading: { safeMs: 0, limitMs: 20_000, ending: "slow" },
  between: { safeMs: 0, limitMs: 30_000, ending: "idle" },
  leaving: { safeMs: 0, limitMs: 1000 },
} as const satisfies Record<string, Phase>;
const BUFFER_BYTES = 4096;
const ONE_WRITE_BYTES = 65_536;

const crowds = new Map<HttpListenerName, ConnectionLimit>();
const bodies = new WeakMap<Response, Promise<Uint8Array>>();

/** Closing ends its clients too. */
export function answerOn(listener: Deno.Listener, name: HttpListenerName, answer: Answerer): Close {
  const fix = "The idlest give way to new ones; `ss -p` shows whose they are";
  const crowd = crowds.get(name) ?? new ConnectionLimit(name, { limit: httpClientLimit, fix });
  crowds.set(name, crowd);
  const stopAccepting = crowd.accept(listener, (client) => converse(client, crowd, answer));
  return () => {
    crowd.endClients(listener);
    return stopAccepting();
  };
}

async function converse(client: Client, crowd: ConnectionLimit, answer: Answerer): Promise<void> {
  const buffer = new Uint8Array(BUFFER_BYTES);
  const park: Park = () => {
    client.enter(PHASES.parked);
    return client.connection.read(buffer).catch(() => {});
  };
  client.enter(PHASES.connected);
  for (let goesOn = true; goesOn; client.enter(PHASES.between)) {
    const asked = await readRequest(client, crowd, buffer);
    if (!asked || client.hasEnded) return;
    client.enter(PHASES.waiting);
    const isRefused = typeof asked === "number";
    const response = await new Promise<Response>((resolve, reject) => {
      client.onEnd = reject;
      // The turn does not last while the answer is awaited.
      crowd.time.run(() =>
        resolve(
          isRefused ? new Response(null, { status: asked }) : orFailure(() => answer(asked, park)),
        )
      );
    });
    // The read that waits for it to hang up would take the next request.
    if (client.phase === PHASES.parked) return await respond(client, response, false, true);
    // Busy clients are never idle, so in a crowd they queue again.
    goesOn = !isRefused && asked.goesOn && !crowd.isFull;
    await respond(client, response, goesOn, isRefused || asked.method !== "HEAD");
  }
  // To close with bytes unread would reset the connection, and lose the answer.
  client.enter(PHASES.leaving);
  await client.connection.closeWrite();
  while (await client.connection.read(buffer)) await crowd.time.run(() => {});
}

async function readRequest(
  client: Client,
  crowd: ConnectionLimit,
  buffer: Uint8Array,
): Promise<ReturnType<typeof parseRequest>> {
  let bytes: Uint8Array = new Uint8Array();
  for (let length; (length = await client.connection.read(buffer));) {
    if (!bytes.length) client.enter(PHASES.asking);
    bytes = joined(bytes, buffer.subarray(0, length));
    const asked = parseRequest(bytes);
    if (asked) return asked;
    // A request that comes a byte at a time pays for each.
    await crowd.time.run(() => {});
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
  goesOn: boolean,
  withBody: boolean,
): Promise<void> {
  if (!bodies.has(response)) bodies.set(response, response.bytes());
  const body = await bodies.get(response)!;
  const head = encodeHead(response, body.length, goesOn);
  // A long body is shared by all who asked, and is not copied.
  const whole = body.length < ONE_WRITE_BYTES ? [joined(head, body)] : [head, body];
  client.enter(PHASES.reading);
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
