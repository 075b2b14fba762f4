/** HTTP through node:http, which costs more memory than Deno's client and has more TLS options. */
import http from "node:http";
import https from "node:https";
import { type Duplex, pipeline } from "node:stream";
import { createGunzip } from "node:zlib";
import { hostOf } from "./proxy.ts";
import { startTls } from "./tls.ts";
import type { Incoming, Transport, TransportConfig } from "./transport.ts";
import { openSocket } from "./tunnel.ts";

export function nodeTransport(config: TransportConfig): Transport {
  const { server, access, secrets: { certificate: cert, key } } = config;
  const protocol = server.protocol === "https:" ? https : http;
  const agent = new protocol.Agent({ keepAlive: true });
  const closing = new AbortController();

  async function open(): Promise<Duplex> {
    const socket = await openSocket(config, closing.signal);
    if (protocol === http) return socket;
    const name = access.serverName ?? hostOf(server);
    const trusted = access.insecure ? "anyone" : config.trusted;
    return startTls(socket, { name, trusted, cert, key }, closing.signal);
  }
  agent.createConnection = (_options, onOpen): undefined =>
    void open().then((socket) => onOpen!(null, socket), (error) => onOpen!(error, undefined!));

  return {
    send: (url, { method, headers, body, signal }) =>
      new Promise((resolve, reject) => {
        // A request that still waits for its socket does not hear the signal.
        signal.addEventListener("abort", () => reject(signal.reason));
        protocol.request(url, { agent, method, headers, signal })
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
