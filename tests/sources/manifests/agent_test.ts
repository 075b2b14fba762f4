import assert from "node:assert/strict";
import { service, startLab, until } from "../../lab/mod.ts";

const manifest = (name, host) => JSON.stringify(service(name, { endpoints: [host] }), null, 1);

Deno.test("a manifest that breaks costs no connection, even across a restart", async () => {
  await using lab = await startLab([], { start: false });
  const write = (name, text) => Deno.writeTextFileSync(`${lab.manifests}/${name}.yaml`, text);
  const reaches = (name, host) => until(() => lab.connect("a3", name, { timeoutMs: 100 }), host);
  write("web", manifest("web", "a1"));
  await lab.agent.start();

  await lab.unbroken("a3", "web", async () => {
    write("web", "");
    await until(() => lab.agent.log(), /web.yaml:1: the file is empty/);
    write("web", "kind: Service\nspec: [unclosed");
    await until(() => lab.agent.log(), /web.yaml:2: /);
    await lab.agent.stop();
    await lab.agent.start();
    write("other", manifest("other", "b2"));
    await reaches("other", "b2");
  }, { timeoutMs: 5000 });

  await lab.reboot();
  await lab.agent.start();
  assert.equal(await lab.connect("a3", "web"), "a1");

  await lab.agent.stop();
  Deno.removeSync(`${lab.agent.stateDirectory}/state`);
  await lab.agent.start({ wait: false });
  assert.equal((await lab.agent.exited).code, 2);
  assert.match(lab.agent.log(), /web.yaml:2: /);
  assert.equal(await lab.connect("a3", "web"), "a1");

  write("web", manifest("web", "b1"));
  await lab.agent.start();
  await reaches("web", "b1");
  Deno.removeSync(`${lab.manifests}/web.yaml`);
  await until(() => lab.fate("a3", "web"), "dropped");
  assert.equal(await lab.connect("a3", "other"), "b2");
});
