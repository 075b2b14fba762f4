import { inHost, wakeSockets } from "./socket.ts";

const encoder = new TextEncoder();

/** Answers TCP and UDP on one address and port with who was reached, and by whom. */
export function serveEcho(host, address, port, who = host) {
  const answer = ({ hostname, port: sourcePort }) =>
    encoder.encode(JSON.stringify({ who, address, port, source: hostname, sourcePort }));
  const at = { hostname: address, port };
  const listener = inHost(host, () => Deno.listen(at));
  const datagrams = inHost(host, () => Deno.listenDatagram({ ...at, transport: "udp" }));
  const open = new Set([listener, datagrams]);

  async function converse(connection) {
    open.add(connection);
    try {
      const buffer = new Uint8Array(2048);
      while (await connection.read(buffer)) {
        await connection.write(answer(connection.remoteAddr));
        wakeSockets();
      }
    } catch {
      // Clients end with a reset.
    }
    if (open.delete(connection)) connection.close();
  }

  async function repeat(socket, step) {
    while (open.has(socket)) await step().catch(() => {});
  }

  repeat(listener, async () => void converse(await listener.accept()));
  repeat(datagrams, async () => {
    const [, peer] = await datagrams.receive(new Uint8Array(2048));
    await datagrams.send(answer(peer), peer);
    wakeSockets();
  });

  return {
    close() {
      for (const socket of open) socket.close();
      open.clear();
    },
  };
}
