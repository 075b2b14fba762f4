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
import { throughSocks } from "./socks.ts";
import type { Incoming, Transport } from "./transport.ts";

export function nodeTransport(access: Access, secrets: Secrets, server: string): Transport {
  const protocol = server.startsWith("https:") ? https : http;
  const { proxyUrl } = access;
  const proxyEnv = proxyUrl ? { http_proxy: proxyUrl, https_proxy: proxyUrl } : Deno.env.toObject();
  const socks = proxyUrl?.startsWith("socks") ? new URL(proxyUrl) : undefined;
  const options = { keepAlive: true, proxyEnv: socks ? undefined : proxyEnv };
  const agent = new protocol.Agent(options);
  const tls = tlsOptions(access, secrets);

  async function route(signal: AbortSignal): Promise<https.RequestOptions> {
    if (!socks) return { ...tls, agent };
    const url = new URL(server);
    const host = url.hostname.replace(/[[\]]/g, "");
    const port = Number(url.port) || (protocol === https ? 443 : 80);
    const socket = await throughSocks(socks, host, port, signal);
    const secured = { servername: sentName(host), ...tls, host, socket } as ConnectionOptions;
    return { createConnection: () => protocol === https ? connect(secured) : socket };
  }

  return {
    async send(url, { method, headers, body, signal }): Promise<Incoming> {
      const options = { ...await route(signal), method, headers, signal };
      return new Promise((resolve, reject) => {
        // A request that still waits for its proxy does not hear the signal.
        signal.addEventListener("abort", () => reject(signal.reason));
        protocol.request(url, options)
          .on("response", (response) => resolve(incoming(response)))
          .on("error", reject)
          .end(body);
      });
    },
    close(): void {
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
