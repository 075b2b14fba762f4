/** HTTP to one server with one set of TLS material. */
import type { Access } from "../credentials/access.ts";
import type { Secrets } from "../credentials/credentials.ts";

/** All that it takes to reach one server and know it. */
export interface TransportConfig {
  readonly server: URL;
  readonly proxy?: URL;
  /** The one to use of the addresses of the proxy's name, or with no proxy, of the server's. */
  readonly address?: string;
  readonly access: Access;
  readonly secrets: Secrets;
  /** PEM, for the server and the proxy. */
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
  /** Gives the body, decompressed. The bytes are valid only during the call. */
  read(onBytes: (bytes: Uint8Array) => void): Promise<void>;
}

export interface Transport {
  /** Follows no redirect, which would carry the credentials elsewhere. */
  send(url: string, request: Outgoing): Promise<Incoming>;
  /** Requests under way go on until they end or are aborted. */
  close(): void;
}
