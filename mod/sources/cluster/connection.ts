/** Requests to one API server, which stand or fall together. */
import project from "../../../deno.json" with { type: "json" };
import type { Credentials, Secrets } from "./credentials.ts";
import { linkErrorOf, silence, StatusError } from "./failure.ts";
import { refusalOf } from "./refusal.ts";
import { SilenceTimer, type Timing } from "./timing.ts";
import { type Incoming, openTransport, type Transport } from "./transport.ts";

export interface ApiRequest {
  /** For messages, such as "list services". */
  readonly what: string;
  readonly path: string;
  readonly accept?: string;
  /** Makes it a POST. */
  readonly body?: unknown;
  /** How long the answer may take to begin, and may then pause. */
  readonly patienceMs?: number;
  /** How long the answer is expected to last; a pause counts only from then. */
  readonly lastsMs?: number;
  readonly onAccepted?: (contentType: string | undefined) => void;
  /** Takes the answer as it arrives. What it throws ends the request, and is passed on. */
  readonly onBytes?: (bytes: Uint8Array) => void;
}

export class Connection {
  readonly server: string;
  /** Aborts when the connection is closed. */
  readonly signal: AbortSignal;
  /** The server's time less ours, to about a second. */
  clockSkewMs?: number;

  readonly #credentials: Credentials;
  readonly #timing: Timing;
  readonly #closing = new AbortController();
  #open?: { readonly transport: Transport; readonly secrets: Secrets };

  constructor(server: string, credentials: Credentials, timing: Timing) {
    this.server = server;
    this.signal = this.#closing.signal;
    this.#credentials = credentials;
    this.#timing = timing;
  }

  /** Asks for something that costs the server nothing, so that a dead one shows early. */
  async greet(patienceMs: number): Promise<void> {
    try {
      await this.request({ what: "read the server's version", path: "/version", patienceMs });
    } catch (error) {
      if (!(error instanceof StatusError) || error.code >= 500) throw error;
    }
  }

  /** Throws a StatusError or a LinkError, unless `onBytes` throws first. */
  async request(request: ApiRequest): Promise<void> {
    const secrets = await this.#credentials.current(this.signal);
    this.signal.throwIfAborted();
    const ending = new AbortController();
    const end = (): void => ending.abort(this.signal.reason);
    this.signal.addEventListener("abort", end);

    const patienceMs = request.patienceMs ?? this.#timing.stallMs;
    const timer = new SilenceTimer(
      patienceMs,
      () => ending.abort(silence(this.server, patienceMs)),
    );
    let inCaller = false;
    try {
      const answer = await this.#send(request, secrets, ending.signal);
      timer.heard();
      if (answer.status >= 300) throw await refusalOf(request.what, answer, this.server);
      timer.allow(request.lastsMs ?? 0);
      request.onAccepted?.(answer.header("content-type"));
      await answer.read((bytes) => {
        inCaller = true;
        request.onBytes?.(bytes);
        inCaller = false;
        timer.heard();
      });
    } catch (error) {
      const cause = ending.signal.aborted ? ending.signal.reason : error;
      ending.abort();
      if (inCaller || error instanceof StatusError) throw error;
      const failure = linkErrorOf(cause, this.server);
      if (failure.fault === "refused") this.#credentials.forget();
      throw failure;
    } finally {
      timer.stop();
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
    { path, accept, body }: ApiRequest,
    secrets: Secrets,
    signal: AbortSignal,
  ): Promise<Incoming> {
    const { access } = this.#credentials;
    const headers: Record<string, string> = {
      "accept": accept ?? "application/json",
      "accept-encoding": access.uncompressed ? "identity" : "gzip",
      "user-agent": `edgeproxy/${project.version}`,
    };
    // As with kubectl, no secret is sent in the clear.
    if (this.server.startsWith("https:")) {
      Object.assign(headers, access.headers);
      if (secrets.token) headers.authorization = `Bearer ${secrets.token}`;
    }
    if (body) headers["content-type"] = "application/json";
    const answer = await this.#transport(secrets).send(this.server + path, {
      method: body ? "POST" : "GET",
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
      this.#open = {
        transport: openTransport(new URL(this.server), this.#credentials.access, secrets),
        secrets,
      };
    } catch (error) {
      // The certificate has been replaced, and its key not yet.
      if (old) return old.transport;
      throw error;
    }
    old?.transport.close();
    return this.#open.transport;
  }
}
