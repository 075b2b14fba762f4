/** HTTP through node:https, which costs more memory than Deno's client and has more TLS options. */
import http from "node:http";
import https from "node:https";
import { isIP } from "node:net";
import { pipeline } from "node:stream";
import {
  checkServerIdentity,
  connect,
  type ConnectionOptions,
  type PeerCertificate,
} from "node:tls";
import { createGunzip } from "node:zlib";
import type { Access } from "./access.ts";
import type { Secrets } from "./credentials.ts";
import { hostOf, proxyFor } from "./proxy_choice.ts";
import type { Incoming, Transport } from "./transport.ts";
import { tunnel } from "./tunnel.ts";

export function nodeTransport(access: Access, secrets: Secrets, server: URL): Transport {
  const protocol = server.protocol === "https:" ? https : http;
  const agent = new protocol.Agent({ keepAlive: true });
  const tls = tlsOptions(access, secrets);
  const closing = new AbortController();

  const proxy = proxyFor(server, access.proxyUrl);
  if (proxy) {
    const host = hostOf(server);
    const options = { servername: sentName(host), ...tls, host } as ConnectionOptions;
    agent.createConnection = (_options, onOpen): undefined =>
      void tunnel(proxy, server, secrets.authority, closing.signal)
        .then((socket) => protocol === https ? connect({ ...options, socket }) : socket)
        .then((socket) => onOpen!(null, socket), (error) => onOpen!(error, undefined!));
  }

  return {
    send: (url, { method, headers, body, signal }) =>
      new Promise((resolve, reject) => {
        // A request that still waits for its tunnel does not hear the signal.
        signal.addEventListener("abort", () => reject(signal.reason));
        protocol.request(url, { ...tls, agent, method, headers, signal })
          .on("response", (response) => resolve(incoming(response)))
          .on("error", reject)
          .end(body);
      }),
    close(): void {
      closing.abort();
      agent.maxFreeSockets = 0;
      for (const idle of Object.values(agent.freeSockets).flat()) idle?.destroy();
    },
  };
}

/** An address may be checked against a certificate, but not sent as the server's name. */
function sentName(host: string): string {
  return isIP(host) ? "" : host;
}

function tlsOptions({ insecure, serverName }: Access, secrets: Secrets): https.RequestOptions {
  return {
    ca: secrets.authority,
    cert: secrets.certificate,
    key: secrets.key,
    rejectUnauthorized: !insecure,
    ...(serverName && {
      servername: sentName(serverName),
      checkServerIdentity: (_host: string, peer: PeerCertificate) =>
        checkServerIdentity(serverName, peer),
    }),
  };
}

function incoming(response: http.IncomingMessage): Incoming {
  const compressed = response.headers["content-encoding"] === "gzip";
  return {
    status: response.statusCode ?? 0,
    header: (name) => response.headers[name]?.toString(),
    async read(onBytes): Promise<void> {
      // A failure of either stream reaches whoever reads the last.
      const body = compressed ? pipeline(response, createGunzip(), () => {}) : response;
      for await (const bytes of body) onBytes(bytes);
    },
  };
}
