/** What stands between a node and its API server: an uplink that fails, or a proxy. */
import { once } from "node:events";
import { connect, createServer } from "node:net";
import { createServer as createTlsServer } from "node:tls";

/** `target(client)` reads the client's wish and gives `[host, port]`. */
async function startRelay(target, tls) {
  const pairs = new Set();
  const relay = {
    accepted: 0,
    bytesDown: 0,
    /** On the way down. It may only be raised. */
    delayMs: 0,
    /** While set, new connections are closed at once. */
    down: false,
    open: () => [...pairs].filter(({ forgotten }) => !forgotten).length,
    forgotten: () => pairs.size - relay.open(),
    /** As a NAT box does: the open connections stay, and carry nothing more. */
    forget: () => pairs.forEach((pair) => pair.forgotten = true),
    cut: () => pairs.forEach(({ end }) => end()),
    [Symbol.dispose]() {
      listener.close();
      relay.cut();
    },
  };
  const listener = (tls ? createTlsServer : createServer)(
    { noDelay: true, ...tls },
    async (client) => {
      client.on("error", () => {});
      const wish = !relay.down && await target(client);
      if (!wish) return client.destroy();
      relay.accepted++;
      const server = connect({ host: wish[0], port: wish[1], noDelay: true });
      const pair = { end: () => [client.destroy(), server.destroy(), pairs.delete(pair)] };
      pairs.add(pair);
      client.on("data", (bytes) => pair.forgotten || server.write(bytes)).on("close", pair.end);
      server.on("data", (bytes) => {
        relay.bytesDown += bytes.length;
        if (pair.forgotten) return;
        if (relay.delayMs) setTimeout(() => client.write(bytes), relay.delayMs);
        else client.write(bytes);
      });
      server.on("error", () => {}).on("close", () => pair.forgotten || client.end());
    },
  ).listen(0, "127.0.0.1");
  await once(listener, "listening");
  return Object.assign(relay, { address: `127.0.0.1:${listener.address().port}` });
}

const next = async (socket) => (await once(socket, "data"))[0];

export const startUplink = (port) => startRelay(() => ["127.0.0.1", port]);

/** Both proxies want the user "edge" with the password "p@ss". */
export const PROXY_USER = "edge:p%40ss";

export function startHttpProxy(tls) {
  return startRelay(async (client) => {
    const request = String(await next(client));
    if (!request.includes(`Basic ${btoa("edge:p@ss")}`)) return;
    const [, host, port] = request.match(/^CONNECT (.+):(\d+) /);
    client.write("HTTP/1.1 200 OK\r\n\r\n");
    return [host, Number(port)];
  }, tls);
}

export function startSocksProxy() {
  return startRelay(async (client) => {
    await next(client);
    client.write(Uint8Array.of(5, 2));
    if (String(await next(client)) !== "\x01\x04edge\x04p@ss") return;
    client.write(Uint8Array.of(1, 0));
    const wish = await next(client);
    client.write(Uint8Array.of(5, 0, 0, 1, 0, 0, 0, 0, 0, 0));
    const host = wish[3] === 1 ? wish.subarray(4, 8).join(".") : String(wish.subarray(5, -2));
    return [host, wish.readUInt16BE(wish.length - 2)];
  });
}
