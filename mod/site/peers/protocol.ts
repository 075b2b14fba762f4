/**
 * What agents say to each other on the health port. `GET /pods?uid=U&address=A` asks where a pod is
 * and whether any has that address. `GET /pods?after=REVISION` is answered once that may have changed.
 */
import * as z from "zod/mini";
import { distinct, type Endpoint, joinHostPort } from "../../../rules/model/mod.ts";
import type { NodeReport, PodReport } from "../../../rules/site/mod.ts";
import { attempt, deadline } from "../../async/mod.ts";
import { type Handler, jsonResponse, textResponse } from "../../http/http.ts";
import { connect, type Destination } from "../../linux/sockets/connect.ts";
import { keepAliveTo } from "../../linux/sockets/keepalive.ts";
import { ADDRESS } from "../pods/copy.ts";

const MAX_UIDS = 128;
/** With their IPv6 addresses, so many fit into the 16 KiB that a request's head may have. */
const PODS_PER_REQUEST = 100;
const MAX_ANSWER_BYTES = 1024 * 1024;
const TIMEOUT_MS = 1000;
/** The two kernels then notice within 4 s that the other has gone, and neither agent wakes. */
const KEEPALIVE = { idleMs: 1000, graceMs: 3000 };

const IS_WORD = /^[\w-]{1,64}$/;
const WORD = z.string().check(z.regex(IS_WORD));
const ANSWER = z.object({
  node: z.string(),
  rebooted: z.boolean(),
  boot: z.optional(WORD),
  revision: z.optional(WORD),
  occupied: z.optional(z.array(z.string())),
  pods: z.record(
    z.string(),
    z.object({
      addresses: z.array(ADDRESS),
      silent: z.optional(z.array(z.object({ address: z.string(), port: z.number() }))),
    }),
  ),
});

export interface Answering {
  about(): Omit<NodeReport, "pods" | "occupied" | "revision">;
  reportOf(uid: string): PodReport | undefined;
  isOccupied(address: string): boolean;
  /** The name that a caller gives itself, which anyone may make up. */
  calledBy(name: string): void;
}

export class PodsEndpoint {
  #revision = crypto.randomUUID();
  readonly #waiting = new Set<() => void>();

  constructor(private readonly node: Answering) {}

  readonly answer: Handler = async (request, park) => {
    const query = new URL(request.url).searchParams;
    const uids = query.getAll("uid").flatMap((each) => each.split(","));
    if (uids.length > MAX_UIDS) return textResponse(`ask about ${MAX_UIDS} UIDs at most\n`, 400);
    if (query.has("from")) this.node.calledBy(query.get("from")!);
    if (query.get("after") === this.#revision) {
      const { promise, resolve } = Promise.withResolvers<void>();
      this.#waiting.add(resolve);
      await Promise.race([promise, park()]);
      this.#waiting.delete(resolve);
    }
    const pods = Object.fromEntries(uids.map((uid) => [uid, this.node.reportOf(uid)]));
    const occupied = query.getAll("address").filter((each) => this.node.isOccupied(each));
    const report = { ...this.node.about(), revision: this.#revision, pods, occupied };
    return jsonResponse(JSON.stringify(report));
  };

  changed(): void {
    this.#revision = crypto.randomUUID();
    for (const resolve of this.#waiting) resolve();
  }
}

/** Throws with the reason where there is no answer. `from` is this node's name. */
export async function askForPods(
  to: Destination,
  from: string,
  endpoints: readonly Endpoint[],
): Promise<NodeReport> {
  // Straight there, whatever $HTTP_PROXY says.
  const { origin, hostname } = new URL(`http://${joinHostPort(to.address, to.port)}`);
  using client = Deno.createHttpClient({ proxy: { transport: "tcp", hostname, port: to.port } });
  const reports: NodeReport[] = [];
  for (let i = 0; i === 0 || i < endpoints.length; i += PODS_PER_REQUEST) {
    // An API server checks no UID in a `targetRef`, and a long one would spoil the whole request.
    const some = endpoints.slice(i, i + PODS_PER_REQUEST).filter(({ uid = "" }) =>
      IS_WORD.test(uid)
    );
    const query = new URLSearchParams([
      ["from", from],
      ...distinct(some.map(({ uid }) => uid!)).map((uid) => ["uid", uid]),
      ...some.map(({ address }) => ["address", address]),
    ]);
    reports.push(
      await request(`${origin}/pods?${query}`, client),
    );
  }
  // The first revision is the one to wait on, so that a change between two requests is not missed.
  return {
    ...reports[0],
    pods: Object.assign({}, ...reports.map(({ pods }) => pods)),
    occupied: reports.flatMap(({ occupied = [] }) => occupied),
  };
}

async function request(url: string, client: Deno.HttpClient): Promise<NodeReport> {
  const ending = new AbortController();
  const { signal } = ending;
  using _deadline = deadline(TIMEOUT_MS, () => ending.abort(new Error("it does not answer")));
  const response = await fetch(url, { client, signal, redirect: "manual" });
  if (response.status !== 200) {
    await response.body?.cancel();
    throw new Error(`it answers with status ${response.status}`);
  }
  let bytes = 0;
  const bounded = new TransformStream<Uint8Array, Uint8Array>({
    transform(chunk, out): void {
      if ((bytes += chunk.length) > MAX_ANSWER_BYTES) throw new Error("its answer is over 1 MiB");
      out.enqueue(chunk);
    },
  });
  const json = await new Response(response.body?.pipeThrough(bounded, { signal })).json();
  const report = ANSWER.safeParse(json).data;
  if (!report) throw new Error("its answer is not a list of pods");
  return report;
}

/**
 * Resolves once there may be news. It is `broken` where the connection timed out or was reset, as
 * by a node that lost power; an agent that is stopped or killed closes it. `fetch` would not tell
 * those apart.
 */
export async function awaitChange(
  to: Destination,
  revision: string,
  stop: AbortSignal,
): Promise<"ended" | "broken"> {
  const connection = await connect(to, TIMEOUT_MS, stop).catch(() => undefined);
  if (!connection) return "ended";
  const close = (): void => void attempt(() => connection.close());
  stop.addEventListener("abort", close);
  try {
    attempt(() => keepAliveTo(to.address, to.port, KEEPALIVE));
    const host = joinHostPort(to.address, to.port);
    const head = `GET /pods?after=${revision} HTTP/1.1\r\nHost: ${host}\r\n\r\n`;
    await connection.write(new TextEncoder().encode(head));
    if (!stop.aborted) await connection.read(new Uint8Array(1024));
    return "ended";
  } catch {
    return stop.aborted ? "ended" : "broken";
  } finally {
    stop.removeEventListener("abort", close);
    close();
  }
}
