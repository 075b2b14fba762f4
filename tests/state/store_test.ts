import assert from "node:assert/strict";
import * as fc from "fast-check";
import { ageOf } from "../../mod/state/clock.ts";
import { STATE_FILE_NAMES } from "../../mod/state/files.ts";
import { must, requireIsolation, sleep, until } from "../lab/mod.ts";
import { captureLog } from "../log/captured_log.ts";
import { disk, IDENTITY, service, services, sorted } from "./samples.ts";

Deno.test("a commit reaches a private file by itself, and then nothing is written", async () => {
  using dir = disk();
  const { store, saved, commit } = dir.start();
  assert.equal(saved, undefined);
  commit([service("a")]);
  await until(() => dir.read()?.objects, [service("a")]);
  assert.equal(dir.read().rebooted, false);
  assert.equal(Deno.statSync(dir.file).mode & 0o777, 0o600);
  assert.equal(Deno.statSync(dir.settings.directory).mode & 0o777, 0o700);

  const size = dir.size();
  commit([service("a")]);
  await store.close();
  assert.equal(dir.size(), size);
});

Deno.test("one change, and a restart with none, each write a few hundred bytes", async () => {
  using dir = disk();
  const cluster = services(2000);
  const first = dir.start();
  await first.save(cluster);
  const { ino, size } = Deno.statSync(dir.file);
  cluster[7] = service(7, 443);
  await first.save(cluster);
  await first.store.close();

  const second = dir.start();
  await second.save(structuredClone(cluster));
  await second.store.close();
  assert.equal(Deno.statSync(dir.file).ino, ino);
  assert.ok(dir.size() - size < 700, `${dir.size() - size} bytes`);
  assert.deepEqual(sorted(dir.read().objects), sorted(cluster));
});

Deno.test("any history of commits and restarts reads back as its last state", async () => {
  const ports = fc.dictionary(fc.constantFrom(..."abcde"), fc.integer({ min: 1, max: 3 }));
  const step = fc.tuple(ports, fc.constantFrom("go on", "flush", "restart"));
  const property = fc.asyncProperty(fc.array(step, { minLength: 1 }), async (steps) => {
    using dir = disk();
    let run = dir.start();
    let objects;
    for (const [ports, then] of steps) {
      objects = Object.entries(ports).map(([name, port]) => service(name, port));
      run.commit(objects);
      if (then === "flush") run.store.flush();
      if (then === "restart") run = await run.store.close().then(() => dir.start());
    }
    await run.store.close();
    assert.deepEqual(sorted(dir.read().objects), sorted(objects));
  });
  await fc.assert(property, { seed: 1, numRuns: 30 });
});

Deno.test("the journal is compacted, and changes made meanwhile are kept", async () => {
  using dir = disk();
  const { store, commit, save } = dir.start();
  await save(services(2000, 1));
  const snapshot = dir.size();
  for (let port = 2; port < 20; port++) {
    const writing = save(services(2000, port));
    await sleep(port % 5);
    commit([...services(2000, port), service("late", port)]);
    await writing;
    assert.ok(dir.size() < 2.2 * snapshot);
  }
  await store.close();
  assert.deepEqual(
    sorted(dir.read().objects),
    sorted([...services(2000, 19), service("late", 19)]),
  );
});

Deno.test("a reboot is remembered until the source confirms the state", async () => {
  requireIsolation();
  using dir = disk();
  await dir.start().save([service("a")]);
  const bootId = "/proc/sys/kernel/random/boot_id";
  Deno.writeTextFileSync(`${dir.file}-boot`, `${crypto.randomUUID()}\n`);
  await must(["mount", "--bind", `${dir.file}-boot`, bootId]);
  try {
    const offline = dir.start();
    assert.equal(offline.saved.rebooted, true);
    offline.store.markCurrent(Date.now());
    await offline.store.close();

    const online = dir.start();
    assert.equal(online.saved.rebooted, true);
    await online.save([service("a")]);
    assert.equal(dir.read().rebooted, false);
  } finally {
    await must(["umount", bootId]);
  }
});

Deno.test("the age counts from the last contact, not from the last change", async () => {
  using dir = disk();
  const { store, save } = dir.start();
  await save([service("a")]);
  await sleep(300);
  const lastContact = Date.now();
  await sleep(300);
  store.markCurrent(lastContact);
  await store.flush();
  assert.ok(Math.abs(dir.read().savedAt - lastContact) < 100);

  const size = dir.size();
  store.markCurrent(lastContact);
  await store.close();
  assert.equal(dir.size(), size);
});

Deno.test("ages hold on a board whose clock starts in 1970", () => {
  const [today, hour] = [Date.UTC(2026, 5), 3_600_000];
  const at = (time, uptime, boot) => ({ time, uptime, boot });
  assert.equal(ageOf(at(today, hour, "a"), at(today + 5 * hour, hour, "b")), 5 * hour);
  assert.equal(ageOf(at(today, hour, "a"), at(9000, 9000, "b")), 9000);
  assert.equal(ageOf(at(hour, hour, "a"), at(today, 9000, "b")), 9000);
  assert.equal(ageOf(at(hour, hour, "a"), at(today, 3 * hour, "a")), 2 * hour);
});

Deno.test("state that cannot be used is set aside with the reason, but not by a reader", async () => {
  const rewrite = (dir, edit) =>
    Deno.writeTextFileSync(dir.file, edit(Deno.readTextFileSync(dir.file)));
  const cases = [
    [/another node, "node-a"/, { ...IDENTITY, node: "node-b" }],
    [/another cluster/, { ...IDENTITY, cluster: "ca:2" }],
    [/has format 2/, IDENTITY, (dir) => rewrite(dir, (text) => text.replace(" 1\n", " 2\n"))],
    [/damaged/, IDENTITY, (dir) => rewrite(dir, (text) => text.replace("10.96", "10.97"))],
    [/damaged/, IDENTITY, (dir) => rewrite(dir, () => "")],
    [/--state-max-age/, IDENTITY, (dir) => sleep(20, dir.settings.maxAgeMs = 10)],
  ];
  for (const [reason, identity, spoil] of cases) {
    using dir = disk();
    await dir.start().save([service("old")]);
    await spoil?.(dir);
    const content = Deno.readFileSync(dir.file);
    assert.equal(dir.read(identity), undefined);

    const log = captureLog();
    const { saved, save } = dir.start(identity);
    assert.equal(saved, undefined);
    assert.match(log.join(), reason);
    assert.deepEqual(Deno.readFileSync(`${dir.file}.set-aside`), content);
    await save([service("new")]);
    dir.settings.maxAgeMs = 0;
    assert.deepEqual(dir.read(identity).objects, [service("new")]);
    for (const { name } of Deno.readDirSync(dir.settings.directory)) {
      assert.ok(STATE_FILE_NAMES.includes(name), name);
    }
  }
});

Deno.test("a cluster stays the same one through a rotation of its CA", async () => {
  using dir = disk();
  await dir.start().save([service("a")]);
  await dir.start({ ...IDENTITY, cluster: "ca:1 ca:2" }).save([service("a")]);
  assert.deepEqual(dir.read({ ...IDENTITY, cluster: "ca:2" }).objects, [service("a")]);
  assert.deepEqual(dir.read({ node: "node-a" }).objects, [service("a")]);
});

Deno.test("a full or read-only disk is one warning, and saving resumes", async () => {
  requireIsolation();
  const mount = Deno.makeTempDirSync();
  await must(["mount", "-t", "tmpfs", "-o", "size=64k", "small", mount]);
  const dir = disk(mount);
  const { store, save } = dir.start();
  await save([service("a")]);

  const log = captureLog();
  await save(services(2000));
  await must(["mount", "-o", "remount,ro", mount]);
  await save([service("b")]);
  assert.equal(store.writeFailures, 2);
  assert.equal(log.length, 1);
  assert.match(log[0], /Cannot save the state in .*No space/);
  assert.deepEqual(dir.read().objects, [service("a")]);

  await must(["mount", "-o", "remount,rw", mount]);
  await store.close();
  assert.deepEqual(dir.read().objects, [service("b")]);
  await must(["umount", mount]);
});

Deno.test("a state directory that is deleted is made again", async () => {
  using dir = disk();
  const { save } = dir.start();
  await save([service("a")]);
  Deno.removeSync(dir.settings.directory, { recursive: true });
  await save([service("a"), service("b")]);
  assert.deepEqual(dir.read().objects, [service("a"), service("b")]);
});
