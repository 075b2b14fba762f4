/** HTTP to one server with one set of TLS material, through Deno's own client where that serves. */
import { readTextFile } from "../../config/text_file.ts";
import type { Access } from "./access.ts";
import type { Secrets } from "./credentials.ts";
import { causeOf, LinkError } from "./failure.ts";
import { variablesInterfere } from "./proxy_choice.ts";

const READ_BYTES = 64 * 1024;
const SYSTEM_BUNDLES = [
  "/etc/ssl/certs/ca-certificates.crt",
  "/etc/pki/tls/certs/ca-bundle.crt",
  "/etc/ssl/ca-bundle.pem",
  "/etc/ssl/cert.pem",
];

/** Certificates that Go accepts and that Deno's client does not, though node:https does. */
const TOO_STRICT = /CaUsedAsEndEntity|UnsupportedCertVersion/;

export interface Outgoing {
  readonly method: "GET" | "POST";
  readonly headers: Readonly<Record<string, string>>;
  readonly body?: string;
  readonly signal: AbortSignal;
}

export interface Incoming {
  readonly status: number;
  header(name: string): string | undefined;
  /** Gives the body, decompressed. The bytes are valid only during the call. */
  read(onBytes: (bytes: Uint8Array) => void): Promise<void>;
}

export interface Transport {
  /** Follows no redirect, which would carry the credentials elsewhere. */
  send(url: string, request: Outgoing): Promise<Incoming>;
  /** Requests under way go on until they end or are aborted. */
  close(): void;
}

export function openTransport(server: URL, access: Access, secrets: Secrets): Transport {
  const trusted = { ...secrets, authority: secrets.authority ?? systemAuthorities() };
  let native = needsNode(server, access) ? undefined : denoTransport(access, trusted);
  let fallback: Transport | undefined;
  return {
    async send(url, request): Promise<Incoming> {
      try {
        if (native) return await native.send(url, request);
      } catch (error) {
        if (!TOO_STRICT.test(causeOf(error))) throw error;
        native?.close();
        native = undefined;
      }
      const { nodeTransport } = await import("./node_transport.ts");
      request.signal.throwIfAborted();
      fallback ??= nodeTransport(access, trusted, server);
      return fallback.send(url, request);
    },
    close(): void {
      (native ?? fallback)?.close();
    },
  };
}

function needsNode(server: URL, { insecure, serverName, proxyUrl }: Access): boolean {
  return !!(insecure || serverName) || variablesInterfere(server, proxyUrl);
}

function denoTransport({ proxyUrl }: Access, secrets: Secrets): Transport | undefined {
  // Deno would trust the public authorities beside the cluster's own.
  if (Deno.env.get("DENO_TLS_CA_STORE") !== "") Deno.env.set("DENO_TLS_CA_STORE", "");
  let client: Deno.HttpClient;
  try {
    client = Deno.createHttpClient({
      caCerts: secrets.authority ? [secrets.authority] : [],
      ...(secrets.certificate && secrets.key && { cert: secrets.certificate, key: secrets.key }),
      proxy: proxyUrl ? { url: proxyUrl.replace(/^socks5:/, "socks5h:") } : undefined,
    });
  } catch (error) {
    if (TOO_STRICT.test(causeOf(error))) return;
    throw new LinkError(
      "credentials",
      `Cannot use the certificates: ${causeOf(error)}`,
      "Check that each is whole, and that the client key belongs to the client certificate",
    );
  }
  return {
    async send(url, request): Promise<Incoming> {
      const { status, headers, body } = await fetch(url, {
        ...request,
        client,
        redirect: "manual",
      });
      return {
        status,
        header: (name) => headers.get(name) ?? undefined,
        read: (onBytes) => body ? readBody(body, request.signal, onBytes) : Promise.resolve(),
      };
    },
    close: (): void => client.close(),
  };
}

/** Reads into one buffer: a new one for each chunk would add tens of megabytes to a list's peak. */
async function readBody(
  body: ReadableStream<Uint8Array>,
  signal: AbortSignal,
  onBytes: (bytes: Uint8Array) => void,
): Promise<void> {
  const reader = body.getReader({ mode: "byob" });
  // fetch misses an abort that comes just as the headers do, and would leave the body open.
  const cancel = (): void => void reader.cancel().catch(() => {});
  if (signal.aborted) cancel();
  signal.addEventListener("abort", cancel);
  for (let buffer = new ArrayBuffer(READ_BYTES);;) {
    const { done, value } = await reader.read(new Uint8Array(buffer));
    signal.throwIfAborted();
    if (done) return;
    onBytes(value);
    buffer = value.buffer;
  }
}

function systemAuthorities(): string | undefined {
  for (const path of [Deno.env.get("SSL_CERT_FILE"), ...SYSTEM_BUNDLES]) {
    try {
      if (path) return readTextFile(path);
    } catch {
      // Each distribution has one of them.
    }
  }
}
