/** Requests to one API server, which stand or fall together. */
import project from "../../../deno.json" with { type: "json" };
import type { Credentials, Secrets } from "./credentials.ts";
import { LinkError, linkErrorOf, RENEW_CREDENTIALS, silence, StatusError } from "./failure.ts";
import type { Timing } from "./timing.ts";
import { type Incoming, openTransport, type Transport } from "./transport.ts";

const MAX_STATUS_CHARS = 65_536;
const MAX_QUOTED_CHARS = 300;
const MAX_RETRY_AFTER_SECONDS = 120;

export interface ApiRequest {
  /** For messages, such as "list services". */
  readonly what: string;
  readonly path: string;
  /** Makes it a POST. */
  readonly body?: unknown;
  /** How long the answer may take to begin, and may then pause. */
  readonly patienceMs?: number;
  /** How long the answer is expected to last; a pause counts only from then. */
  readonly lastsMs?: number;
  readonly onAccepted?: () => void;
  /** Takes the answer as it arrives. What it throws ends the request, and is passed on. */
  readonly onText?: (text: string) => void;
}

/** The API's `Status`, as far as it is used. */
export interface ApiStatus {
  readonly code?: number;
  readonly message?: string;
  readonly details?: { readonly retryAfterSeconds?: number };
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

  /** Throws a StatusError or a LinkError, unless `onText` throws first. */
  async request(request: ApiRequest): Promise<void> {
    const secrets = await this.#credentials.current(this.signal);
    this.signal.throwIfAborted();
    const ending = new AbortController();
    const end = (): void => ending.abort(this.signal.reason);
    this.signal.addEventListener("abort", end);

    const patienceMs = request.patienceMs ?? this.#timing.stallMs;
    const began = performance.now();
    let quietFrom = began;
    let lastsUntil = began;
    // One timer that looks at the clock, since setting one for each chunk would slow every change.
    const checkSilence = (): void => {
      const left = Math.max(quietFrom, lastsUntil) + patienceMs - performance.now();
      if (left > 0) timer = setTimeout(checkSilence, left);
      else ending.abort(silence(this.server, patienceMs));
    };
    let timer = setTimeout(checkSilence, patienceMs);

    let inCaller = false;
    try {
      const answer = await this.#send(request, secrets, ending.signal);
      quietFrom = performance.now();
      if (answer.status >= 300) throw await this.#refusal(request.what, answer);
      lastsUntil = quietFrom + (request.lastsMs ?? 0);
      request.onAccepted?.();
      const decoder = new TextDecoder();
      for await (const chunk of answer.body) {
        inCaller = true;
        request.onText?.(decoder.decode(chunk, { stream: true }));
        inCaller = false;
        quietFrom = performance.now();
      }
    } catch (error) {
      const cause = ending.signal.aborted ? ending.signal.reason : error;
      ending.abort();
      if (inCaller || error instanceof StatusError) throw error;
      const failure = linkErrorOf(cause, this.server);
      if (failure.fault === "refused") this.#credentials.forget();
      throw failure;
    } finally {
      clearTimeout(timer);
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
    { path, body }: ApiRequest,
    secrets: Secrets,
    signal: AbortSignal,
  ): Promise<Incoming> {
    const { access } = this.#credentials;
    const headers: Record<string, string> = {
      "accept": "application/json",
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
      this.#open = { transport: openTransport(this.#credentials.access, secrets), secrets };
    } catch (error) {
      // The certificate has been replaced, and its key not yet.
      if (old) return old.transport;
      throw error;
    }
    old?.transport.close();
    return this.#open.transport;
  }

  async #refusal(what: string, answer: Incoming): Promise<Error> {
    let text = "";
    for await (const chunk of answer.body) {
      text += new TextDecoder().decode(chunk);
      if (text.length > MAX_STATUS_CHARS) break;
    }
    if (answer.status === 401) {
      const message = `The API server ${this.server} refused the credentials (401 Unauthorized)`;
      return new LinkError("refused", message, RENEW_CREDENTIALS);
    }
    const status = parseStatus(text);
    const header = answer.header("retry-after") ?? "";
    const seconds = Number(header) || (Date.parse(header) - Date.now()) / 1000;
    const details = seconds ? { retryAfterSeconds: seconds } : status.details;
    return statusError(what, { message: status.message, code: answer.status, details });
  }
}

export function statusError(what: string, { code, message, details }: ApiStatus): StatusError {
  const seconds = Math.min(Number(details?.retryAfterSeconds) || 0, MAX_RETRY_AFTER_SECONDS);
  const detail = String(message || "no reason given").trim().slice(0, MAX_QUOTED_CHARS);
  return new StatusError(what, Number(code) || 500, detail, seconds * 1000);
}

function parseStatus(text: string): ApiStatus {
  try {
    return JSON.parse(text) ?? {};
  } catch {
    return { message: text };
  }
}
