/** Relays between a node and its API server: an uplink that can fail, and proxies. */
import { once } from "node:events";
import { connect, createServer } from "node:net";
import { createServer as createTlsServer } from "node:tls";

/** `target(client)` reads the client's request and returns `[host, port]`. */
async function startRelay(target, tls) {
  const pairs = new Set();
  const relay = {
    accepted: 0,
    bytesDown: 0,
    /** The delay from server to client. Lowering it would reorder the bytes. */
    delayMs: 0,
    /** While set, new connections are closed at once. */
    down: false,
    open: () => [...pairs].filter(({ forgotten }) => !forgotten).length,
    forgotten: () => pairs.size - relay.open(),
    /** Acts like a NAT that lost its state: open connections stay open, but carry nothing. */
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
      const destination = !relay.down && await target(client);
      if (!destination) return client.destroy();
      relay.accepted++;
      const server = connect({ host: destination[0], port: destination[1], noDelay: true });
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
    const destination = await next(client);
    client.write(Uint8Array.of(5, 0, 0, 1, 0, 0, 0, 0, 0, 0));
    const host = destination[3] === 1
      ? destination.subarray(4, 8).join(".")
      : String(destination.subarray(5, -2));
    return [host, destination.readUInt16BE(destination.length - 2)];
  });
}
