/** A way through an HTTP or SOCKS5 proxy for node:https, whose own cannot be given up. */
import { once } from "node:events";
import http from "node:http";
import https from "node:https";
import { connect, type Socket } from "node:net";
import { hostOf } from "./proxy_choice.ts";

const SOCKS_VERSION = 5;
const NO_SIGN_IN = 0;
const PASSWORD = 2;
const CONNECT = 1;
const IPV4 = 1;
const NAME = 3;
const SOCKS_PORT = 1080;

/** A socket to `server`. The proxy resolves its name, as it does for kubectl. */
export function tunnel(
  proxy: URL,
  server: URL,
  ca: string | undefined,
  signal: AbortSignal,
): Promise<Socket> {
  const port = Number(server.port) || (server.protocol === "https:" ? 443 : 80);
  return proxy.protocol.startsWith("socks")
    ? throughSocks(proxy, hostOf(server), port, signal)
    : throughHttp(proxy, `${server.hostname}:${port}`, ca, signal);
}

async function throughHttp(
  proxy: URL,
  target: string,
  ca: string | undefined,
  signal: AbortSignal,
): Promise<Socket> {
  const user = new TextEncoder().encode(decodeURIComponent(`${proxy.username}:${proxy.password}`));
  const signIn = proxy.username ? { "proxy-authorization": `Basic ${user.toBase64()}` } : {};
  const headers = { host: target, ...signIn };
  const options = { method: "CONNECT", path: target, headers, ca, agent: false };
  const request = (proxy.protocol === "https:" ? https : http).request(proxy.origin, options).end();
  try {
    const [{ statusCode }, socket] = await once(request, "connect", { signal });
    if (statusCode === 200) return socket;
    socket.destroy();
    throw new Error(`the proxy answered ${statusCode}`);
  } catch (error) {
    request.on("error", () => {}).destroy();
    throw error;
  }
}

/** RFC 1928, and RFC 1929 for the password. */
async function throughSocks(
  proxy: URL,
  host: string,
  port: number,
  signal: AbortSignal,
): Promise<Socket> {
  const socket = connect(Number(proxy.port) || SOCKS_PORT, hostOf(proxy));
  const send = (...bytes: number[]): boolean => socket.write(Uint8Array.from(bytes));
  const hungUp = (): void => void socket.destroy(new Error("the SOCKS proxy hung up"));
  socket.once("end", hungUp);
  async function receive(count: number): Promise<Uint8Array> {
    for (;; await once(socket, "readable", { signal })) {
      const bytes = socket.read(count);
      if (bytes?.length === count) return bytes;
    }
  }

  try {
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
    return socket.off("end", hungUp);
  } catch (error) {
    socket.destroy();
    throw error;
  }
}

function counted(text: string): number[] {
  const bytes = new TextEncoder().encode(text);
  return [bytes.length, ...bytes];
}
