import assert from "node:assert/strict";
import { load } from "js-yaml";
import { REMOVAL_DELAY_MS } from "../../../mod/sources/manifests/manifest_set.ts";
import { openManifests } from "../../../mod/sources/manifests/source.ts";
import { ClusterState } from "../../../rules/model/cluster_state.ts";
import { sleep, until } from "../../lab/mod.ts";
import { captureLog } from "../../log/captured_log.ts";
import { blockList, documents, folderOf, service } from "./samples.ts";

/** This is shorter than the poll, so only an inotify event can have delivered the change. */
const BY_EVENT = { withinMs: 8000 };

async function watch(path, lastRun) {
  const source = openManifests(path, "node-a", lastRun);
  const state = new ClusterState();
  const changes = [];
  const stop = new AbortController();
  const listed = Promise.withResolvers();
  const done = source.watch({
    replace: (kind, objects) => listed.resolve(state.replace(kind, objects)),
    change: (change) => {
      changes.push(`${change.object ? "put" : "delete"} ${change.key}`);
      state.apply(change);
    },
  }, stop.signal);
  await Promise.race([listed.promise, done.catch(() => {})]);
  const ports = () =>
    Object.fromEntries(
      state.services.values().map(({ key, ports }) => [key.split("/")[1], ports[0].port]),
    );
  return {
    source,
    changes,
    done,
    ports,
    shows: (expected) => until(ports, expected, BY_EVENT),
    fails: (expected) => until(() => source.status().error, expected, BY_EVENT),
    [Symbol.asyncDispose]: () => (stop.abort(), done),
  };
}

const on = (name, port) => service(name, "10.96.0.5", port);

Deno.test("writes, renames and deletions are followed, and only what changed is sent", async () => {
  using folder = folderOf({ "a.yaml": documents(on("a", 1), on("same", 1)) });
  await using seen = await watch(folder.path);
  assert.deepEqual(seen.ports(), { a: 1, same: 1 });
  folder.write("a.yaml", documents(on("a", 2), on("same", 1)));
  await seen.shows({ a: 2, same: 1 });
  folder.write("next.tmp", on("b", 1));
  folder.rename("next.tmp", "b.yaml");
  await seen.shows({ a: 2, same: 1, b: 1 });
  folder.remove("b.yaml");
  folder.write("a.yaml", on("same", 1));
  await seen.shows({ same: 1 });
  assert.deepEqual(seen.changes.slice(0, 2), ["put default/a", "put default/b"]);
  assert.deepEqual(seen.changes.slice(2).sort(), ["delete default/a", "delete default/b"]);
});

Deno.test("an editor's save, a slow writer and a renamed file remove nothing", async () => {
  using folder = folderOf({ "a.yaml": on("a", 1), "b.yaml": documents(on("b", 1), on("c", 1)) });
  await using seen = await watch(folder.path);
  folder.rename("a.yaml", "a.yaml~");
  folder.write("b.yaml", on("b", 2));
  await seen.shows({ a: 1, b: 2, c: 1 });
  folder.write("a.yaml", on("a", 2));
  folder.write("b.yaml", documents(on("b", 2), on("c", 1)));
  folder.rename("b.yaml", "moved.yaml");
  await seen.shows({ a: 2, b: 2, c: 1 });
  await sleep(REMOVAL_DELAY_MS * 1.5);
  assert.deepEqual(seen.changes, ["put default/b", "put default/a"]);
});

Deno.test("an object is removed from a file that changes more than once a second", async () => {
  using folder = folderOf({ "all.yaml": documents(on("busy", 1), on("gone", 1)) });
  await using seen = await watch(folder.path);
  let port = 1;
  await until(
    () => {
      folder.write("next.tmp", on("busy", ++port));
      folder.rename("next.tmp", "all.yaml");
      return Object.keys(seen.ports());
    },
    ["busy"],
    { ...BY_EVENT, everyMs: 100 },
  );
});

Deno.test("a broken file keeps its last good content, and does not block the others", async () => {
  const log = captureLog();
  using folder = folderOf({
    "empty.yaml": on("empty", 1),
    "comment.yaml": on("comment", 1),
    "syntax.yaml": documents(on("before", 1), on("syntax", 1), on("after", 1)),
    "value.yaml": documents(on("value", 1), on("removed", 1)),
  });
  await using seen = await watch(folder.path);
  folder.write("empty.yaml", "");
  folder.write("comment.yaml", "# Generated\n");
  folder.write("syntax.yaml", documents(on("before", 2), "kind: Service\n\tx\n", on("after", 2)));
  folder.write("value.yaml", on("value", "http"));
  const kept = { empty: 1, comment: 1, before: 2, syntax: 1, after: 2, value: 1 };
  await seen.shows(kept);
  folder.write("new.yaml", on("new", 1));
  await seen.shows({ ...kept, new: 1 });
  for (const place of ["empty.yaml:1", "comment.yaml:1", "syntax.yaml:11", "value.yaml:8"]) {
    assert.equal(log.filter((line) => line.includes(place)).length, 1, `${place} in ${log}`);
  }

  for (const name of ["comment", "syntax", "value"]) folder.remove(`${name}.yaml`);
  folder.write("empty.yaml", "kind: List\nitems: []\n");
  await seen.shows({ new: 1 });
  assert.equal(seen.source.status().error, undefined);
});

for (const target of ["", "/web.yaml"]) {
  Deno.test(`ConfigMap swaps are followed in a ${target ? "file" : "folder"}`, async () => {
    using folder = folderOf();
    const publish = (port) => {
      Deno.mkdirSync(`${folder.path}/..${port}`);
      folder.write(`..${port}/web.yaml`, on("web", port));
      Deno.symlinkSync(`..${port}`, `${folder.path}/..data_tmp`);
      folder.rename("..data_tmp", "..data");
      if (port > 1) folder.remove(`..${port - 1}`);
    };
    publish(1);
    Deno.symlinkSync("..data/web.yaml", `${folder.path}/web.yaml`);
    await using seen = await watch(folder.path + target);
    for (const port of [2, 3, 4]) {
      publish(port);
      await seen.shows({ web: port });
      await sleep(150);
    }
    assert.deepEqual(seen.changes, Array(3).fill("put default/web"));
  });
}

Deno.test("a single file of any name is followed through renames and writes", async () => {
  using folder = folderOf({ services: on("web", 1) });
  await using seen = await watch(`${folder.path}/services`);
  for (const port of [2, 4]) {
    await sleep(150);
    folder.write("next", on("web", port));
    folder.rename("next", "services");
    await seen.shows({ web: port });
    await sleep(150);
    folder.write("services", on("web", port + 1));
    await seen.shows({ web: port + 1 });
  }
});

Deno.test("a folder that vanishes keeps its content, and its replacement is watched", async () => {
  using folder = folderOf({ "web.yaml": on("web", 1) });
  await using seen = await watch(folder.path);
  await sleep(150);
  Deno.renameSync(folder.path, `${folder.parent}/old`);
  await seen.fails(/no such file or folder/);
  Deno.mkdirSync(folder.path);
  for (const port of [2, 3]) {
    folder.write("web.yaml", on("web", port));
    await seen.shows({ web: port });
    await sleep(150);
  }
  assert.deepEqual(seen.changes, Array(2).fill("put default/web"));
});

Deno.test("a file that is broken at the start is covered by the last run's objects", async () => {
  using folder = folderOf({ "a.yaml": on("a", 1), "b.yaml": documents(on("b", 1), on("c", 1)) });
  const lastRun = await openManifests(folder.path, "node-a").list();
  folder.write("a.yaml", on("a", 2));
  folder.write("b.yaml", "[broken");
  await using seen = await watch(folder.path, () => lastRun);
  assert.deepEqual(seen.ports(), { a: 2, b: 1, c: 1 });
  folder.remove("a.yaml");
  await seen.shows({ b: 1, c: 1 });
  folder.write("b.yaml", on("b", 2));
  await seen.shows({ b: 2 });
});

Deno.test("a broken file ends the start only if rules could be lost or nothing served", async () => {
  using folder = folderOf({ "a.yaml": on("a", 1), "b.yaml": "[broken" });
  const unknown = await watch(folder.path, () => undefined);
  await assert.rejects(unknown.done, { exitStatus: 2, message: /b.yaml:1/ });
  assert.deepEqual(unknown.ports(), {});
  await assert.rejects((await watch(`${folder.path}/b.yaml`, () => [])).done, { exitStatus: 2 });

  await using fresh = await watch(folder.path, () => []);
  assert.deepEqual(fresh.ports(), { a: 1 });
  await fresh.fails(/b.yaml:1/);
});

const manyServices = (port, count = 4000) =>
  Array.from({ length: count }, (_, i) => on(`s${i}`, port));
const LARGE = {
  "many documents": (port) => ({ "all.yaml": documents(...manyServices(port)) }),
  "a YAML List": (port) => ({ "all.yaml": blockList(manyServices(port)) }),
  "a JSON List": (port) => ({
    "all.json": JSON.stringify({
      kind: "List",
      items: manyServices(port).map((each) => load(each)),
    }),
  }),
};

for (const [shape, filesFor] of Object.entries(LARGE)) {
  Deno.test(`the event loop runs while it reads ${shape}, and the changes come all at once`, async () => {
    using folder = folderOf(filesFor(1));
    await using seen = await watch(folder.path);
    // Each step advances the clock, so that the number of turns does not depend on the machine's
    // speed.
    const [now, sizes] = [performance.now, new Set()];
    let [skew, turns] = [0, 0];
    performance.now = () => now.call(performance) + (skew += 0.1);
    const timer = setInterval(() => (turns++, sizes.add(seen.changes.length)));
    try {
      for (const [name, text] of Object.entries(filesFor(2))) {
        folder.write("next", text);
        folder.rename("next", name);
      }
      await until(() => sizes.has(4000), true, { withinMs: 300_000 });
    } finally {
      clearInterval(timer);
      performance.now = now;
    }
    assert.deepEqual([...sizes], [0, 4000]);
    assert.ok(turns > 100, `${turns} turns`);
  });
}

Deno.test("while a file is being read, the state is current only as of the start of the read", async () => {
  using folder = folderOf({ "all.yaml": on("s0", 1) });
  await using seen = await watch(folder.path);
  const lag = () => {
    const { currentAt, lastContact } = seen.source.status();
    return lastContact - (currentAt ?? lastContact);
  };
  const [read, disk] = [Deno.readFile, Promise.withResolvers()];
  Deno.readFile = (path) => disk.promise.then(() => read(path));
  try {
    folder.write("all.yaml", on("s0", 2));
    await until(lag, (ms) => ms > 300);
  } finally {
    Deno.readFile = read;
    disk.resolve();
  }
  await seen.shows({ s0: 2 });
  await until(lag, 0);
});

Deno.test("a stop does not wait for a long read, and delivers no part of it", async () => {
  using folder = folderOf({ "all.yaml": blockList(manyServices(1)) });
  const [stop, delivered] = [new AbortController(), []];
  const done = openManifests(folder.path, "node-a")
    .watch({ replace: (kind) => delivered.push(kind) }, stop.signal);
  stop.abort();
  await done;
  assert.deepEqual(delivered, []);
});
