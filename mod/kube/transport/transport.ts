/** The interface that both HTTP clients have: Deno's own, and the one on `node:http`. */
import type { Secrets } from "../credentials/credentials.ts";
import type { Access } from "../credentials/types.ts";

/** What is needed to reach one server and verify it. */
export interface TransportConfig {
  readonly server: URL;
  readonly proxy?: URL;
  /** The IP address to use for the first hop, which is the proxy if there is one. */
  readonly address?: string;
  readonly access: Access;
  readonly secrets: Secrets;
  /** The trust anchors in PEM, for both the server and the proxy. */
  readonly trusted: readonly string[];
}

export interface Outgoing {
  readonly method: "GET" | "POST" | "PUT" | "PATCH";
  readonly headers: Readonly<Record<string, string>>;
  readonly body?: string;
  readonly signal: AbortSignal;
}

export interface Incoming {
  readonly status: number;
  header(name: string): string | undefined;
  /** Delivers the decompressed body. The bytes are valid only during the callback. */
  read(onBytes: (bytes: Uint8Array) => void): Promise<void>;
}

export interface Transport {
  /** Redirects are never followed, because they would take the credentials to another host. */
  send(url: string, request: Outgoing): Promise<Incoming>;
  /** Requests in progress continue until they end or are aborted. */
  close(): void;
}
