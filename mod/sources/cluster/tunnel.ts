/** A socket to the server for node:http, through an HTTP or SOCKS5 proxy where there is one. */
import { once } from "node:events";
import http from "node:http";
import { connect, type Socket } from "node:net";
import { hostOf, portOf } from "./proxy_choice.ts";
import type { TransportConfig } from "./transport.ts";
import { startTls } from "./verified_tls.ts";

const SOCKS_VERSION = 5;
const NO_SIGN_IN = 0;
const PASSWORD = 2;
const CONNECT = 1;
const IPV4 = 1;
const NAME = 3;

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
    if (proxy) await through(socket, proxy, server, signal);
    return socket;
  } catch (error) {
    socket.on("error", () => {}).destroy();
    throw error;
  }
}

async function throughHttp(
  socket: Socket,
  proxy: URL,
  server: URL,
  signal: AbortSignal,
): Promise<void> {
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

/** RFC 1928, and RFC 1929 for the password. */
async function throughSocks(
  socket: Socket,
  proxy: URL,
  server: URL,
  signal: AbortSignal,
): Promise<void> {
  const [host, port] = [hostOf(server), portOf(server)];
  const send = (...bytes: number[]): boolean => socket.write(Uint8Array.from(bytes));
  const hungUp = (): void => void socket.destroy(new Error("the SOCKS proxy hung up"));
  socket.once("end", hungUp);
  async function receive(count: number): Promise<Uint8Array> {
    for (;; await once(socket, "readable", { signal })) {
      const bytes = socket.read(count);
      if (bytes?.length === count) return bytes;
    }
  }

  send(SOCKS_VERSION, ...(proxy.username ? [2, NO_SIGN_IN, PASSWORD] : [1, NO_SIGN_IN]));
  const [, chosen] = await receive(2);
  if (chosen === PASSWORD) {
    send(1, ...[proxy.username, proxy.password].map(decodeURIComponent).flatMap(counted));
    if ((await receive(2))[1]) throw new Error("the SOCKS proxy refused the password");
  } else if (chosen !== NO_SIGN_IN) throw new Error("the SOCKS proxy wants a password");

  send(SOCKS_VERSION, CONNECT, 0, NAME, ...counted(host), port >> 8, port & 0xff);
  const [, outcome, , addressType, firstByte] = await receive(5);
  if (outcome) throw new Error(`the SOCKS proxy could not connect (reply ${outcome})`);
  // The rest of the proxy's own address, and its port.
  await receive((addressType === NAME ? firstByte : addressType === IPV4 ? 3 : 15) + 2);
  socket.off("end", hungUp);
}

function counted(text: string): number[] {
  const bytes = new TextEncoder().encode(text);
  return [bytes.length, ...bytes];
}
