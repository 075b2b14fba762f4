/**
 * The transport built on node:http, directly or through an HTTP or SOCKS5 proxy. It has more TLS
 * options than Deno's client but costs more memory, so it is loaded only when needed.
 */
import { once } from "node:events";
import http from "node:http";
import https from "node:https";
import { connect, type Socket } from "node:net";
import { type Duplex, pipeline } from "node:stream";
import { createGunzip } from "node:zlib";
import { SocksClient } from "socks";
import { hostOf, portOf } from "./proxy.ts";
import { startTls } from "./tls.ts";
import type { Incoming, Transport, TransportConfig } from "./transport.ts";

/** This is longer than any caller waits, so that the abort signal is what ends an attempt. */
const SOCKS_TIMEOUT_MS = 120_000;

type Hop = { readonly socket: Socket; readonly proxy: URL; readonly server: URL };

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
        // node:http ignores the signal while a request is still waiting for its socket.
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
      // `pipeline` passes an error in either stream on to the loop below.
      const body = compressed ? pipeline(response, createGunzip(), () => {}) : response;
      for await (const bytes of body) onBytes(bytes);
    },
  };
}

/** Opens a socket to the server. A proxy, if any, resolves the server's name, as for kubectl. */
async function openSocket(
  { server, proxy, address, trusted }: TransportConfig,
  signal: AbortSignal,
): Promise<Socket> {
  const firstHop = proxy ?? server;
  let socket = connect({
    host: address ?? hostOf(firstHop),
    port: portOf(firstHop),
    noDelay: true,
  });
  try {
    await once(socket, "connect", { signal });
    if (proxy?.protocol === "https:") {
      socket = await startTls(socket, { name: hostOf(proxy), trusted }, signal);
    }
    const through = proxy?.protocol.startsWith("socks") ? throughSocks : throughHttp;
    if (proxy) await through({ socket, proxy, server }, signal);
    return socket;
  } catch (error) {
    socket.on("error", () => {}).destroy();
    throw error;
  }
}

async function throughHttp({ socket, proxy, server }: Hop, signal: AbortSignal): Promise<void> {
  const target = `${server.hostname}:${portOf(server)}`;
  const user = new TextEncoder().encode(decodeURIComponent(`${proxy.username}:${proxy.password}`));
  const proxyAuth = proxy.username ? { "proxy-authorization": `Basic ${user.toBase64()}` } : {};
  const request = http.request({
    method: "CONNECT",
    path: target,
    headers: { host: target, ...proxyAuth },
    createConnection: () => socket,
  }).on("error", () => {}).end();
  const [{ statusCode }] = await once(request, "connect", { signal });
  if (statusCode !== 200) throw new Error(`the proxy answered ${statusCode}`);
}

async function throughSocks({ socket, proxy, server }: Hop, signal: AbortSignal): Promise<void> {
  const [userId, password] = [proxy.username, proxy.password].map(decodeURIComponent);
  const client = new SocksClient({
    command: "connect",
    proxy: { type: 5, host: hostOf(proxy), port: portOf(proxy), userId, password },
    destination: { host: hostOf(server), port: portOf(server) },
    timeout: SOCKS_TIMEOUT_MS,
  }).on("error", () => {});
  client.connect(socket);
  await once(client, "established", { signal });
}
