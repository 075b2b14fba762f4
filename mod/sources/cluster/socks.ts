/** A SOCKS5 client (RFC 1928 and 1929) for node:https, which knows only HTTP proxies. */
import { once } from "node:events";
import { connect, type Socket } from "node:net";

const VERSION = 5;
const NO_SIGN_IN = 0;
const PASSWORD = 2;
const CONNECT = 1;
const IPV4 = 1;
const NAME = 3;
const DEFAULT_PORT = 1080;

/** A socket to `host` and `port`. The proxy resolves the name, as it does for kubectl. */
export async function throughSocks(
  proxy: URL,
  host: string,
  port: number,
  signal: AbortSignal,
): Promise<Socket> {
  const socket = connect(Number(proxy.port) || DEFAULT_PORT, proxy.hostname.replace(/[[\]]/g, ""));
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
    send(VERSION, ...(proxy.username ? [2, NO_SIGN_IN, PASSWORD] : [1, NO_SIGN_IN]));
    const [, chosen] = await receive(2);
    if (chosen === PASSWORD) {
      send(1, ...[proxy.username, proxy.password].map(decodeURIComponent).flatMap(counted));
      if ((await receive(2))[1]) throw new Error("the SOCKS proxy refused the password");
    } else if (chosen !== NO_SIGN_IN) throw new Error("the SOCKS proxy wants a password");

    send(VERSION, CONNECT, 0, NAME, ...counted(host), port >> 8, port & 0xff);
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
