import assert from "node:assert/strict";
import { askAgent } from "../../mod/http/control_client.ts";
import { MAX_REQUEST_BYTES, serveControl } from "../../mod/http/control_socket.ts";
import { must, run, until } from "../lab/mod.ts";

function folder() {
  const path = Deno.makeTempDirSync();
  Deno.chmodSync(path, 0o755);
  return {
    path,
    socket: `${path}/agent.sock`,
    [Symbol.dispose]: () => Deno.removeSync(path, { recursive: true }),
  };
}

function serve(directory, name) {
  const answer = (request) => request === '"hang"' ? new Promise(() => {}) : Promise.resolve(name);
  const stop = new AbortController();
  const done = serveControl(directory, answer, stop.signal, 20);
  const close = () => (stop.abort(), done);
  return { close, [Symbol.asyncDispose]: close };
}

Deno.test("the socket is its owner's alone from the start, whatever the umask", async () => {
  using dir = folder();
  const umask = Deno.umask(0);
  await using _ = serve(dir.path, "agent");
  assert.equal(Deno.statSync(dir.socket).mode & 0o077, 0);
  assert.equal(Deno.umask(umask), 0);
  const asNobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"];
  await must([...asNobody, "test", "-S", dir.socket]);
  // Connecting needs write permission.
  assert.equal((await run([...asNobody, "test", "-w", dir.socket])).code, 1);
  assert.equal(await askAgent(dir.path, {}), "agent");
});

Deno.test("a missing runtime directory is made, closed to others", async () => {
  using dir = folder();
  await using _ = serve(`${dir.path}/a/b`, "agent");
  assert.equal(await askAgent(`${dir.path}/a/b`, {}), "agent");
  assert.equal(Deno.statSync(`${dir.path}/a/b`).mode & 0o777, 0o700);
});

Deno.test("a socket that nothing answers on is replaced", async () => {
  using dir = folder();
  const dead = Deno.listen({ transport: "unix", path: `${dir.path}/dead` });
  Deno.linkSync(`${dir.path}/dead`, dir.socket);
  dead.close();
  await assert.rejects(askAgent(dir.path, {}), /No agent is running/);
  await using _ = serve(dir.path, "new");
  await until(() => askAgent(dir.path, {}), "new");
});

Deno.test("a live agent keeps its socket, and the next takes over when it leaves", async () => {
  using dir = folder();
  await using first = serve(dir.path, "first");
  await using _ = serve(dir.path, "second");
  for (let i = 0; i < 20; i++) assert.equal(await askAgent(dir.path, {}), "first");
  first.close();
  await until(() => askAgent(dir.path, {}), "second");
});

Deno.test("a file that is not a socket is left alone", async () => {
  using dir = folder();
  Deno.writeTextFileSync(dir.socket, "someone's");
  await using _ = serve(dir.path, "agent");
  await assert.rejects(askAgent(dir.path, {}), /No agent is running/);
  assert.equal(Deno.readTextFileSync(dir.socket), "someone's");
});

Deno.test("a request that is too long is refused", async () => {
  using dir = folder();
  await using _ = serve(dir.path, "agent");
  assert.match(
    (await askAgent(dir.path, "x".repeat(MAX_REQUEST_BYTES - 1))).error,
    /over the limit/,
  );
  assert.equal(await askAgent(dir.path, "x".repeat(MAX_REQUEST_BYTES - 2)), "agent");
});

Deno.test("silent clients and answers that never come keep no one else waiting", async () => {
  using dir = folder();
  await using _ = serve(dir.path, "agent");
  using silent = new DisposableStack();
  for (let i = 0; i < 50; i++) {
    silent.use(await Deno.connect({ transport: "unix", path: dir.socket }));
  }
  const hung = Promise.allSettled(
    Array.from({ length: 50 }, () => askAgent(dir.path, "hang", 1500)),
  );
  assert.equal(await Promise.race([askAgent(dir.path, {}), hung]), "agent");
  for (const { reason } of await hung) assert.match(reason.message, /gave no answer/);
});

Deno.test("a stop waits for no client, and takes the socket away", async () => {
  using dir = folder();
  const agent = serve(dir.path, "agent");
  using _ = await Deno.connect({ transport: "unix", path: dir.socket });
  const hung = assert.rejects(askAgent(dir.path, "hang"), /hung up/);
  await askAgent(dir.path, {});
  await agent.close();
  await hung;
  assert.deepEqual([...Deno.readDirSync(dir.path)], []);
});

Deno.test("an agent that does not speak HTTP is said to need a restart", async () => {
  using dir = folder();
  using listener = Deno.listen({ transport: "unix", path: dir.socket });
  (async () => {
    for await (const client of listener) {
      await client.write(new TextEncoder().encode("{}\n")).catch(() => {});
      client.close();
    }
  })();
  await assert.rejects(askAgent(dir.path, {}), ({ fix }) => /restart the agent/.test(fix));
});

Deno.test("a command does not wait for ever on an agent that is stuck", async () => {
  using dir = folder();
  using _ = Deno.listen({ transport: "unix", path: dir.socket });
  await assert.rejects(askAgent(dir.path, {}, 50), /gave no answer in 0.05s/);
});
