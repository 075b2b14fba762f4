/** A socket to the server for node:http, through an HTTP or SOCKS5 proxy where there is one. */
import { once } from "node:events";
import http from "node:http";
import { connect, type Socket } from "node:net";
import { SocksClient } from "socks";
import { hostOf, portOf } from "./proxy.ts";
import { startTls } from "./tls.ts";
import type { TransportConfig } from "./transport.ts";

/** Longer than any caller waits, so that the signal decides. */
const SOCKS_TIMEOUT_MS = 120_000;

type Hop = { readonly socket: Socket; readonly proxy: URL; readonly server: URL };

/** A proxy resolves the server's name, as it does for kubectl. */
export async function openSocket(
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
  const signIn = proxy.username ? { "proxy-authorization": `Basic ${user.toBase64()}` } : {};
  const request = http.request({
    method: "CONNECT",
    path: target,
    headers: { host: target, ...signIn },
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
