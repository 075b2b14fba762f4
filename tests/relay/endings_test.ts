/** A relayed connection ends with a FIN only if it is complete, and otherwise with a reset. */
import assert from "node:assert/strict";
import { once } from "node:events";
import { connect, createServer } from "node:net";
import { LocalhostRelay } from "../../mod/relay/relay.ts";
import { address, must, requireIsolation, service, sleep, startLab, until } from "../lab/mod.ts";
import { inHost } from "../lab/socket.ts";
import { captureLog } from "../log/captured_log.ts";

requireIsolation();

const PORT = 30080;
const BACKEND = { address: "127.0.0.2", port: 5000 };
const HALF = new TextEncoder().encode("half");
const MEGABYTE = new Uint8Array(1 << 20);

const dial = (hostname = "127.0.0.1") => Deno.connect({ hostname, port: PORT });

async function send(connection, bytes) {
  for (let done = 0; done < bytes.length;) done += await connection.write(bytes.subarray(done));
}

/** Reads to the end, and returns the number of bytes and how the connection ended. */
async function drain(connection) {
  const buffer = new Uint8Array(1 << 16);
  let bytes = 0;
  try {
    for (let count; (count = await connection.read(buffer));) bytes += count;
    return [bytes, "FIN"];
  } catch (error) {
    return [bytes, error.name];
  }
}

function startRelay(maxConnections) {
  const relay = new LocalhostRelay(() => PORT, maxConnections);
  relay.listenOn(PORT);
  for (const family of ["ip", "ip6"]) relay.set(family, PORT, { endpoints: [BACKEND] });
  return Object.assign(relay, {
    async [Symbol.asyncDispose]() {
      relay.close();
      await until(() => must(["ss", "-Hltn"]), "");
    },
  });
}

/** The two ends of a connection through the relay. */
async function pair(stack, hostname) {
  using listener = Deno.listen({ hostname: BACKEND.address, port: BACKEND.port });
  const client = stack.use(await dial(hostname));
  return { client, backend: stack.use(await listener.accept()) };
}

/** Like `pair`, but the end named by `who` is a node:net socket, which can send a reset. */
async function pairWithResetter(stack, who, hostname = "127.0.0.1") {
  if (who === "client") {
    using listener = Deno.listen({ hostname: BACKEND.address, port: BACKEND.port });
    const resetter = connect(PORT, hostname).on("error", () => {});
    return { resetter, other: stack.use(await listener.accept()) };
  }
  const server = createServer({ allowHalfOpen: true }).listen(BACKEND.port, BACKEND.address);
  await once(server, "listening");
  const [[resetter], other] = await Promise.all([once(server, "connection"), dial(hostname)]);
  server.close();
  return { resetter: resetter.on("error", () => {}), other: stack.use(other) };
}

for (const who of ["client", "backend"]) {
  for (const hostname of ["127.0.0.1", "::1"]) {
    Deno.test(`the ${who}'s reset reaches the other side, after its bytes, on ${hostname}`, async () => {
      await using _ = startRelay();
      using stack = new DisposableStack();
      const { resetter, other } = await pairWithResetter(stack, who, hostname);
      await send(other, HALF);
      await once(resetter, "data");
      await new Promise((resolve) => resetter.write(HALF, resolve));
      resetter.resetAndDestroy();
      assert.deepEqual(await drain(other), [4, "ConnectionReset"]);
    });
  }

  Deno.test(`the ${who}'s reset is passed on even if the relay's write sees it before its read`, async () => {
    await using _ = startRelay();
    using stack = new DisposableStack();
    const { resetter, other } = await pairWithResetter(stack, who);
    // Neither reads, so the relay is left waiting in a write to each.
    for (let i = 0; i < 32; i++) resetter.write(MEGABYTE);
    for (let i = 0; i < 32 && await Promise.race([other.write(MEGABYTE), sleep(300)]); i++);
    resetter.resetAndDestroy();
    await sleep(300);
    assert.equal((await drain(other))[1], "ConnectionReset");
  });

  Deno.test(`the ${who}'s clean close loses no byte, though the other side reads late`, async () => {
    await using _ = startRelay();
    using stack = new DisposableStack();
    const { client, backend } = await pair(stack);
    const [sender, reader] = who === "client" ? [client, backend] : [backend, client];
    await reader.closeWrite();
    assert.deepEqual(await drain(sender), [0, "FIN"]);
    const sending = send(sender, MEGABYTE).then(() => sender.close());
    await sleep(300);
    assert.deepEqual(await drain(reader), [MEGABYTE.length, "FIN"]);
    await sending;
  });
}

Deno.test("a reset that follows the client's half-close is passed on", async () => {
  await using _ = startRelay();
  using stack = new DisposableStack();
  const { resetter, other } = await pairWithResetter(stack, "backend");
  await other.closeWrite();
  await once(resetter.resume(), "end");
  resetter.resetAndDestroy();
  assert.deepEqual(await drain(other), [0, "ConnectionReset"]);
});

Deno.test("a whole answer arrives although the client sends on, and then its sending fails", async () => {
  await using _ = startRelay();
  using stack = new DisposableStack();
  const { client, backend } = await pair(stack);
  await send(backend, MEGABYTE);
  backend.close();
  await until(() => must(["ss", "-Htn", "state", "close-wait", "dst", BACKEND.address]), /5000/);
  for (let i = 0; i < 16; i++) await send(client, MEGABYTE);
  assert.deepEqual(await drain(client), [MEGABYTE.length, "FIN"]);
  await until(() => client.write(HALF).catch(({ name }) => name), "BrokenPipe");
});

Deno.test("a connection that is evicted is reset on both sides", async () => {
  captureLog();
  await using _ = startRelay(1);
  using stack = new DisposableStack();
  const { client, backend } = await pair(stack);
  stack.use(await dial());
  assert.deepEqual(await drain(client), [0, "ConnectionReset"]);
  assert.deepEqual(await drain(backend), [0, "ConnectionReset"]);
});

Deno.test("a connection over the limit is reset", async () => {
  captureLog();
  await using _ = startRelay(1);
  using stack = new DisposableStack();
  const { client, backend } = await pair(stack);
  await send(client, HALF);
  await backend.read(new Uint8Array(4));
  const late = await dial().then((each) => drain(stack.use(each)), ({ name }) => [0, name]);
  assert.deepEqual(late, [0, "ConnectionReset"]);
});

Deno.test("a connection that reaches the time limit is reset on both sides", async () => {
  using stack = new DisposableStack();
  await using _ = startRelay();
  // Capture the relay's one-hour timer, to fire it early with the clock moved forward.
  const [realTimeout, realNow] = [setTimeout, performance.now];
  let expire;
  globalThis.setTimeout = (act, ms) => realTimeout(ms > 3_000_000 ? expire = act : act, ms);
  stack.defer(() => {
    globalThis.setTimeout = realTimeout;
    performance.now = realNow;
  });
  const { client, backend } = await pair(stack);
  await send(backend, HALF);
  await client.read(new Uint8Array(4));
  performance.now = () => realNow.call(performance) + 3_600_001;
  expire();
  assert.deepEqual(await drain(client), [0, "ConnectionReset"]);
  assert.deepEqual(await drain(backend), [0, "ConnectionReset"]);
});

for (const signal of ["SIGTERM", "SIGKILL"]) {
  Deno.test(`${signal} resets what is half done, and lets a whole answer arrive`, async () => {
    const ports = [{ name: "tcp", protocol: "TCP", port: 80, targetPort: 5000, nodePort: PORT }];
    await using lab = await startLab(
      [service("registry", { endpoints: ["b1"], type: "NodePort", ports })],
      { config: { nodePortAddresses: ["primary", "localhost"] } },
    );
    using listener = inHost("b1", () => Deno.listen({ hostname: address("b1"), port: 5000 }));
    using stack = new DisposableStack();
    // Starts a client that reads only after its stdin closes, and prints the result.
    async function open(filter) {
      const script = `exec 3<>/dev/tcp/127.0.0.1/${PORT}; read; cat <&3 2>&1 | ${filter}`;
      const child = new Deno.Command("nsenter", {
        args: ["--net=/run/netns/node-a", "bash", "-c", script],
        stdin: "piped",
        stdout: "piped",
      }).spawn();
      const backend = stack.use(await listener.accept());
      const read = () => child.stdin.close().then(() => child.output());
      return { backend, read: async () => new TextDecoder().decode((await read()).stdout) };
    }
    await until(() => lab.sh("node-a", "ss -Hltn sport 10286"), /127/);
    const [half, whole] = [await open("cat"), await open("wc -c")];
    await send(half.backend, HALF);
    await send(whole.backend, MEGABYTE);
    await whole.backend.closeWrite();
    await until(() => lab.sh("node-a", "ss -Htn state fin-wait-1 state fin-wait-2"), /10286/);

    await lab.agent.stop(signal);
    assert.match(await half.read(), /^half.*reset by peer/);
    assert.deepEqual(await drain(half.backend), [0, "ConnectionReset"]);
    assert.equal(Number(await whole.read()), MEGABYTE.length);
  });
}
