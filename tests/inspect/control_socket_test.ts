import assert from "node:assert/strict";
import { askAgent } from "../../mod/serve/control_client.ts";
import { CONTROL_LIMITS, ControlSocket } from "../../mod/serve/control_socket.ts";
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

function serve(directory, name, limits = {}) {
  const answer = (request) => request === '"hang"' ? new Promise(() => {}) : Promise.resolve(name);
  const socket = new ControlSocket(directory, answer, {
    ...CONTROL_LIMITS,
    retryMs: 20,
    ...limits,
  });
  return { close: () => socket.close(), [Symbol.dispose]: () => socket.close() };
}

Deno.test("the socket is its owner's alone from the start, whatever the umask", async () => {
  using dir = folder();
  const umask = Deno.umask(0);
  using _ = serve(dir.path, "agent");
  assert.equal(Deno.statSync(dir.socket).mode & 0o077, 0);
  assert.equal(Deno.umask(umask), 0);
  const asNobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"];
  await must([...asNobody, "test", "-S", dir.socket]);
  // Connecting needs the right to write.
  assert.equal((await run([...asNobody, "test", "-w", dir.socket])).code, 1);
  assert.equal(await askAgent(dir.path, {}), "agent");
});

Deno.test("a missing runtime directory is made, closed to others", async () => {
  using dir = folder();
  using _ = serve(`${dir.path}/a/b`, "agent");
  assert.equal(await askAgent(`${dir.path}/a/b`, {}), "agent");
  assert.equal(Deno.statSync(`${dir.path}/a/b`).mode & 0o777, 0o700);
});

Deno.test("a socket that nothing answers on is replaced", async () => {
  using dir = folder();
  const dead = Deno.listen({ transport: "unix", path: `${dir.path}/dead` });
  Deno.linkSync(`${dir.path}/dead`, dir.socket);
  dead.close();
  await assert.rejects(askAgent(dir.path, {}), /No agent is running/);
  using _ = serve(dir.path, "new");
  await until(() => askAgent(dir.path, {}), "new");
});

Deno.test("a live agent keeps its socket, and the next takes over when it leaves", async () => {
  using dir = folder();
  using first = serve(dir.path, "first");
  using _ = serve(dir.path, "second");
  for (let i = 0; i < 20; i++) assert.equal(await askAgent(dir.path, {}), "first");
  first.close();
  await until(() => askAgent(dir.path, {}), "second");
});

Deno.test("a file that is no socket is left alone", async () => {
  using dir = folder();
  Deno.writeTextFileSync(dir.socket, "someone's");
  using _ = serve(dir.path, "agent");
  await assert.rejects(askAgent(dir.path, {}), /No agent is running/);
  assert.equal(Deno.readTextFileSync(dir.socket), "someone's");
});

Deno.test("a request that is too long gets no answer", async () => {
  using dir = folder();
  using _ = serve(dir.path, "agent");
  await assert.rejects(askAgent(dir.path, "x".repeat(CONTROL_LIMITS.requestBytes)), /hung up/);
  assert.equal(await askAgent(dir.path, "x".repeat(CONTROL_LIMITS.requestBytes - 3)), "agent");
});

Deno.test("a silent client and an answer that never comes both give up their place", async () => {
  using dir = folder();
  using _ = serve(dir.path, "agent", { clients: 1, requestMs: 300, answerMs: 300 });
  using silent = await Deno.connect({ transport: "unix", path: dir.socket });
  assert.equal(await silent.read(new Uint8Array(1)), null);
  const [hung, next] = await Promise.allSettled([
    askAgent(dir.path, "hang"),
    askAgent(dir.path, {}),
  ]);
  assert.match(hung.reason.message, /hung up/);
  assert.equal(next.value, "agent");
});

Deno.test("a command does not wait for ever on an agent that is stuck", async () => {
  using dir = folder();
  using _ = Deno.listen({ transport: "unix", path: dir.socket });
  await assert.rejects(askAgent(dir.path, {}, 50), /gave no answer in 0.05s/);
});
