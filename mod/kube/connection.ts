/** Requests to one API server, which stand or fall together. */
import project from "../../deno.json" with { type: "json" };
import type { Credentials, Secrets } from "./credentials/credentials.ts";
import {
  brokenInSilence,
  LinkError,
  linkErrorOf,
  silence,
  StatusError,
  unanswered,
} from "./failure.ts";
import { refusalOf } from "./status.ts";
import { Liveness, SilenceTimer, type Timing } from "./timing.ts";
import { openTransport } from "./transport/open.ts";
import type { Incoming, Transport } from "./transport/transport.ts";

/** OpenYurt's YurtHub caches and filters for a client by what comes before the first slash. */
const USER_AGENT = `kube-proxy/v1.34 (compatible) edgeproxy/${project.version}`;

export interface ApiRequest {
  /** For messages, such as "list services". */
  readonly what: string;
  readonly path: string;
  readonly accept?: string;
  /** With a body it is POST unless given. A PATCH is a merge patch. */
  readonly method?: "PUT" | "PATCH";
  readonly body?: unknown;
  /** How long the connection may be silent before the answer begins. */
  readonly patienceMs?: number;
  /** How long a watch is to last. Its end is the sign of life that is waited for. */
  readonly lastsMs?: number;
  readonly onAccepted?: (contentType: string | undefined) => void;
  /** Takes the answer as it arrives. What it throws ends the request, and is passed on. */
  readonly onBytes?: (bytes: Uint8Array) => void;
}

export class Connection {
  /** Aborts when the connection is closed. */
  readonly signal: AbortSignal;
  /** The server's time less ours, to about a second. */
  clockSkewMs?: number;
  /** The one to use of a name's addresses. Set it before the first request. */
  address?: string;
  /** What the server's name resolves to, once that is known. Deno does not tell which it uses. */
  resolved: readonly string[] = [];
  /** After this much silence the kernel may end it, and Deno does not tell that from a reset. */
  keepaliveMs = Infinity;
  readonly liveness = new Liveness();

  readonly #closing = new AbortController();
  #open?: { readonly transport: Transport; readonly secrets: Secrets };

  constructor(
    readonly server: string,
    private readonly credentials: Credentials,
    private readonly timing: Timing,
  ) {
    this.signal = this.#closing.signal;
  }

  /** Asks for something that costs the server nothing. Any answer but 401 shows that it is there. */
  async greet(patienceMs: number, path: string = "/version"): Promise<void> {
    try {
      await this.request({ what: "reach the API server", path, patienceMs });
    } catch (error) {
      if (!(error instanceof StatusError)) throw error;
    }
  }

  /** Throws a LinkError, or else an error that concerns this request alone. */
  async request(request: ApiRequest): Promise<void> {
    const secrets = await this.credentials.current(this.signal);
    this.signal.throwIfAborted();
    const ending = new AbortController();
    const end = (): void => ending.abort(this.signal.reason);
    this.signal.addEventListener("abort", end);

    const { liveness } = this;
    const { stallMs, graceMs, stuckMs } = this.timing;
    // On a thin link an answer waits behind the others, so their bytes count for it too.
    const linkTimer = (ms: number): SilenceTimer =>
      new SilenceTimer(ms, () => ending.abort(silence(this.server, ms)), liveness);
    let [isAccepted, isOwnFault] = [false, false];
    let link = linkTimer(request.patienceMs ?? stallMs);
    const own = new SilenceTimer(stuckMs + liveness.slackMs, () => {
      isOwnFault = true;
      ending.abort(unanswered(request.what, stuckMs));
    });
    try {
      const sentAt = performance.now();
      const answer = await this.#send(request, secrets, ending.signal);
      liveness.heardAt = performance.now();
      liveness.noteDelay(liveness.heardAt - sentAt);
      if (answer.status >= 300) throw await refusalOf(request.what, answer, this.server);
      isAccepted = true;
      if (request.lastsMs) {
        link.stop();
        link = linkTimer(graceMs);
        for (const timer of [link, own]) timer.allow(request.lastsMs);
      } else for (const timer of [link, own]) timer.heard();
      request.onAccepted?.(answer.header("content-type"));
      await answer.read((bytes) => {
        isOwnFault = true;
        request.onBytes?.(bytes);
        isOwnFault = false;
        liveness.heardAt = performance.now();
        own.heard();
      });
      liveness.heardAt = performance.now();
    } catch (error) {
      const cause = ending.signal.aborted ? ending.signal.reason : error;
      ending.abort();
      if (isOwnFault || cause instanceof StatusError) throw cause;
      const failure = linkErrorOf(cause, this.server);
      if (failure.fault === "refused") this.credentials.forget();
      const wasSilent = isAccepted && !(cause instanceof LinkError) &&
        performance.now() - liveness.heardAt > this.keepaliveMs;
      throw wasSilent ? brokenInSilence(this.server) : failure;
    } finally {
      link.stop();
      own.stop();
      this.signal.removeEventListener("abort", end);
    }
  }

  /** Ends every request. Its sockets go too, so a dead one is never used again. */
  close(reason?: unknown): void {
    this.#closing.abort(reason);
    this.#open?.transport.close();
    this.#open = undefined;
  }

  async #send(
    { path, accept, method, body }: ApiRequest,
    secrets: Secrets,
    signal: AbortSignal,
  ): Promise<Incoming> {
    const { access } = this.credentials;
    const headers: Record<string, string> = {
      "accept": accept ?? "application/json",
      "accept-encoding": access.uncompressed ? "identity" : "gzip",
      "user-agent": USER_AGENT,
    };
    // As with kubectl, no secret is sent in the clear.
    if (this.server.startsWith("https:")) {
      Object.assign(headers, access.headers);
      if (secrets.token) headers.authorization = `Bearer ${secrets.token}`;
    }
    if (body) {
      headers["content-type"] = `application/${method === "PATCH" ? "merge-patch+" : ""}json`;
    }
    const answer = await this.#transport(secrets).send(this.server + path, {
      method: method ?? (body ? "POST" : "GET"),
      body: body ? JSON.stringify(body) : undefined,
      headers,
      signal,
    });
    const date = Date.parse(answer.header("date") ?? "");
    if (date) this.clockSkewMs = date - Date.now();
    return answer;
  }

  /** A rotated certificate takes a new transport; requests under way finish on the old. */
  #transport(secrets: Secrets): Transport {
    const old = this.#open;
    const fields = ["authority", "certificate", "key"] as const;
    if (old && fields.every((field) => old.secrets[field] === secrets[field])) return old.transport;
    try {
      const url = new URL(this.server);
      const transport = openTransport(url, this.credentials.access, secrets, this.address);
      this.#open = { transport, secrets };
    } catch (error) {
      // The certificate has been replaced, and its key not yet.
      if (old) return old.transport;
      throw error;
    }
    old?.transport.close();
    return this.#open.transport;
  }
}
