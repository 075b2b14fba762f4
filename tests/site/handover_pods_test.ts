/** `handover-pods` as a process: what wakes it, and what it leaves in memory meanwhile. */
import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { edgeproxyCommand } from "../lab/agent.ts";
import { must, requireIsolation, until } from "../lab/mod.ts";
import { signal, spawnLogged } from "../lab/shell.ts";
import { Runtime, uidOf } from "./shop.ts";

requireIsolation();

const PATIENTLY = { withinMs: 60_000 };

function startHelper(flags, wrapper = []) {
  const folder = Deno.makeTempDirSync();
  const argv = [...edgeproxyCommand(), "handover-pods", `--pod-addresses-copy=${folder}/copy`];
  const child = spawnLogged([...wrapper, ...argv, ...flags], `${folder}/log`);
  const proc = (name, pid = child.pid) => Deno.readTextFileSync(`/proc/${pid}/${name}`).trim();
  const reader = () => proc(`task/${child.pid}/children`);
  const programs = () => [proc("comm"), proc("comm", reader())];
  const uids = () =>
    JSON.parse(Deno.readTextFileSync(`${folder}/copy`)).sandboxes.map(({ uid }) => uid).sort();
  return {
    child,
    reader,
    log: () => Deno.readTextFileSync(`${folder}/log`),
    descriptors: () => [...Deno.readDirSync(`/proc/${child.pid}/fd`)].length,
    sleeps: () => until(programs, ["sh", "dd"], PATIENTLY),
    has: (...names) => until(uids, names.map(uidOf).sort(), PATIENTLY),
    async [Symbol.asyncDispose]() {
      signal(child, "SIGTERM");
      await child.status;
    },
  };
}

Deno.test("it sleeps as a shell, and wakes for each change, even if its configuration has since gone bad", async () => {
  const runtime = new Runtime();
  const config = Deno.makeTempFileSync();
  Deno.writeTextFileSync(
    config,
    JSON.stringify({
      apiVersion: "kubeproxy.config.k8s.io/v1alpha1",
      kind: "KubeProxyConfiguration",
      edgeproxy: { podAddresses: runtime.directory },
    }),
  );
  await using helper = startHelper([`--config=${config}`]);
  await helper.sleeps();
  await helper.has();
  const descriptors = helper.descriptors();
  Deno.writeTextFileSync(config, "mode: nonsense");

  const names = Array.from({ length: 100 }, (_, i) => `pod-${i}`);
  names.forEach((name, i) => runtime.start(name, [`10.244.1.${i + 1}`]));
  await helper.has(...names);
  await helper.sleeps();
  runtime.stop(names.pop());
  await helper.has(...names);
  await helper.sleeps();
  assert.equal(helper.descriptors(), descriptors);
  assert.equal(helper.log(), "");

  const reader = helper.reader();
  helper.child.kill("SIGTERM");
  assert.equal((await helper.child.status).code, 0);
  await until(() => existsSync(`/proc/${reader}/fd/0`), false);
});

Deno.test("it finds a cache that comes later behind a link, and one that takes its place", async () => {
  const [first, second] = [new Runtime(), new Runtime()];
  first.start("first", "a1");
  second.start("second", "a2");
  const [links, disk] = [Deno.makeTempDirSync(), Deno.makeTempDirSync()];
  Deno.symlinkSync(`${disk}/cni`, `${links}/cni`);
  await using helper = startHelper([`--pod-addresses=${links}/cni/results`]);
  await helper.sleeps();
  await must(["sh", "-ec", 'mkdir cni; mv "$0" cni/results', first.directory], { cwd: disk });
  await helper.has("first");
  await helper.sleeps();
  const swap = 'mkdir other; mv "$0" other/results; ln -sfn "$PWD/other" "$1/cni"';
  await must(["sh", "-ec", swap, second.directory, links], { cwd: disk });
  await helper.has("second");
});

Deno.test("where it cannot sleep, it says so and goes on copying", async () => {
  const runtime = new Runtime();
  await using helper = startHelper([runtime.flag], ["env", "PATH=/nowhere"]);
  await until(helper.log, /Staying in memory.*dd is not installed/, PATIENTLY);
  runtime.start("web", "a1");
  await helper.has("web");
});

Deno.test("a sandbox that is known by its time alone outlives a jump of the clock", async () => {
  const runtime = new Runtime();
  const netns = "/proc/1/ns/net";
  const entry = runtime.start("web", ["10.244.1.1"], { netns });
  await using helper = startHelper([runtime.flag]);
  await helper.has("web");
  await helper.sleeps();
  // This is how the file looks once the clock has been set forward.
  Deno.utimeSync(entry, 1e9, 1e9);
  runtime.start("db", ["10.244.1.2"], { netns });
  await helper.has("web", "db");
});
