import assert from "node:assert/strict";
import { runPlugin } from "../../../mod/kube/credentials/exec_plugin.ts";
import { EVENT_BURST, MAX_WAITING_EVENTS } from "../../../mod/kube/events.ts";
import { backoffMs, SilenceTimer } from "../../../mod/kube/timing.ts";
import { MAX_EVENT_CHARS } from "../../../mod/kube/watch/watch.ts";
import {
  follow,
  followMock,
  listOnce,
  makeCa,
  PATIENT,
  writeKubeconfig,
} from "../../kube/harness.ts";
import {
  apiService,
  inTurn,
  line,
  listText,
  openAnswer,
  refusal,
  startMock,
} from "../../kube/mock_server.ts";
import { sleep, stall, until } from "../../lab/mod.ts";

Deno.test("lists ask for gzip, watches for protobuf, and both for no more than this proxy's objects", async () => {
  using mock = startMock();
  await using _cluster = await followMock(mock);
  const [services, slices, nodes] = ["services", "endpointslices", "nodes"]
    .map((resource) => mock.requests("list", resource)[0]);
  assert.equal(services.headers["accept-encoding"], "gzip");
  assert.match(mock.requests("watch")[0].headers.accept, /^application\/vnd.kubernetes.protobuf/);
  assert.equal(services.query.labelSelector, "!service.kubernetes.io/service-proxy-name");
  assert.match(slices.query.labelSelector, /!service\.kubernetes\.io\/headless/);
  assert.equal(nodes.query.fieldSelector, "metadata.name=node-a");
});

for (const how of ["a status", "an error event"]) {
  Deno.test(`410 as ${how} causes a consistent relist of that kind alone`, async () => {
    using mock = startMock({ services: [apiService("doomed", 1), apiService("kept", 2)] });
    await using cluster = await followMock(mock);
    Object.assign(mock, { services: [apiService("kept", 2)], version: 20 });
    if (how === "a status") mock.answer = inTurn("watch", "services", refusal(410));
    else mock.watch().send(line("ERROR", { code: 410, message: "too old" }));
    mock.watch().end();

    await cluster.wait(() => mock.requests("watch").at(-1).query.resourceVersion, "20");
    assert.deepEqual(cluster.keys("Service"), ["default/kept"]);
    assert.deepEqual(cluster.lists.slice(4), ["Service"]);
    assert.equal(mock.requests("list").at(-1).query.resourceVersion, undefined);
  });
}

Deno.test("429 is waited out for as long as Retry-After asks", async () => {
  using mock = startMock({
    answer: inTurn("list", "services", refusal(429, { "retry-after": "1" })),
  });
  await using _cluster = await followMock(mock);
  const [first, second] = mock.requests("list");
  assert.ok(second.at - first.at >= 1000);
  assert.equal(mock.requests("list", "nodes").length, 1);
});

Deno.test("an error event, a cut-off line and a bookmark each resume without a list", async () => {
  using mock = startMock();
  await using cluster = await followMock(mock);
  const endings = [
    line("ADDED", apiService("first", 11)) + line("ERROR", { code: 500, message: "etcd" }),
    line("ADDED", apiService("second", 12)) + line("ADDED", apiService("cut", 99)).slice(0, -9),
    line("BOOKMARK", { metadata: { resourceVersion: "13" } }),
  ];
  for (const [i, text] of endings.entries()) {
    mock.watch().send(text);
    mock.watch().end();
    await cluster.wait(() => mock.watch() && mock.requests("watch").length, i + 2);
  }
  const versions = mock.requests("watch").map(({ query }) => query.resourceVersion);
  assert.deepEqual(versions, ["10", "11", "12", "13"]);
  assert.deepEqual(cluster.keys("Service"), ["default/first", "default/second"]);
  assert.equal(mock.requests("list").length, 1);
});

Deno.test("an event may arrive a byte at a time", async () => {
  using mock = startMock();
  await using cluster = await followMock(mock);
  const text = line("ADDED", apiService("web", 11, { ports: [{ name: "é€", port: 80 }] }));
  for (const byte of new TextEncoder().encode(text)) {
    mock.watch().send(Uint8Array.of(byte));
    await sleep(0);
  }
  await cluster.sees("web");
  assert.equal(cluster.get("Service", "default/web").ports[0].name, "é€");
});

Deno.test("an event over the limit, or a line that is no event, is skipped by a relist", async () => {
  using mock = startMock();
  await using cluster = await followMock(mock);
  for (const [name, text] of [["huge", "x".repeat(MAX_EVENT_CHARS + 1)], ["odd", "<html>\n"]]) {
    mock.services = [apiService(name, 11)];
    (await until(() => mock.watch())).send(text);
    await cluster.sees(name);
    await cluster.connected();
  }
  assert.equal(cluster.logged(/over the limit of 16 MiB|is not an event/).length, 2);
});

Deno.test("a malformed object is left out, and the others are delivered", async () => {
  const malformed = (name) => apiService(name, 11, { ports: 7 });
  using mock = startMock({ services: [malformed("bad"), null, apiService("good", 2)] });
  await using cluster = await followMock(mock);
  assert.deepEqual(cluster.keys("Service"), ["default/good"]);
  mock.watch().send(line("MODIFIED", malformed("good")) + line("ADDED", apiService("next", 12)));
  await cluster.wait(() => cluster.keys("Service"), ["default/next"]);
  assert.equal(cluster.logged(/malformed Service.*default\/bad/).length, 1);
});

Deno.test("a list that is cut off is never delivered, and is fetched again in pages", async () => {
  const [a, b, c] = ["a", "b", "c"].map((name) => apiService(name, 1));
  const answers = [
    listText([a, b, c], 10).slice(0, -40),
    listText([a, b], 10, { continue: "next/+=" }),
    listText([c], 10),
  ];
  using mock = startMock({
    answer: inTurn("list", "services", ...answers.map((text) => new Response(text))),
  });
  await using cluster = await followMock(mock);
  assert.deepEqual(cluster.keys("Service"), ["default/a", "default/b", "default/c"]);
  assert.equal(cluster.lists.length, 4);
  assert.deepEqual(
    mock.requests("list").map(({ query }) => [query.limit, query.continue]),
    [[undefined, undefined], ["500", undefined], ["500", "next/+="]],
  );
});

Deno.test("a slow list is not cut while it delivers, and one that stalls is", async () => {
  const [slow, stalled] = [openAnswer(), openAnswer()];
  using mock = startMock({ answer: inTurn("list", "services", stalled.response, slow.response) });
  await using cluster = follow(mock.settings, { ...PATIENT, stallMs: 1000 });
  stalled.send('{"metadata":');
  await cluster.wait(() => mock.requests("list").length, 2);
  for (const piece of listText([apiService("web", 1)], 10).match(/.{1,10}/g)) {
    slow.send(piece);
    await sleep(100);
  }
  slow.end();
  await cluster.connected();
  assert.deepEqual(cluster.keys("Service"), ["default/web"]);
  assert.equal(cluster.logged(/no answer within 1 s/).length, 1);
});

Deno.test("a cluster that was restored from a backup is listed again", async () => {
  using mock = startMock({ services: [apiService("recent", 9)] });
  await using cluster = await followMock(mock);
  Object.assign(mock, { services: [apiService("restored", 3)], version: 5 });
  mock.answer = inTurn("watch", "services", refusal(401));
  mock.watch().end();
  await cluster.wait(() => cluster.keys("Service"), ["default/restored"]);
});

for (const code of [403, 404]) {
  Deno.test(`a cluster that answers ${code} for ServiceCIDRs works, until it has them`, async () => {
    using mock = startMock({
      answer: ({ resource }) => resource === "servicecidrs" && refusal(code),
    });
    assert.deepEqual(await listOnce(mock.settings), []);
    await using cluster = await followMock(mock, { longestAbsenceMs: 50 });
    await cluster.wait(() => mock.requests("list", "servicecidrs").length > 4);
    assert.deepEqual(cluster.keys("ServiceCIDR"), []);
    assert.deepEqual([cluster.lists.length, cluster.source.status().error], [4, undefined]);

    const cidr = { metadata: { name: "main" }, spec: { cidrs: ["10.96.0.0/16"] } };
    mock.answer = inTurn("list", "servicecidrs", new Response(listText([cidr], 10)));
    await cluster.wait(() => cluster.keys("ServiceCIDR"), ["main"]);
  });
}

Deno.test("a starting server's brief denial takes no ServiceCIDR away", async () => {
  using mock = startMock();
  await using cluster = await followMock(mock);
  mock.answer = inTurn("watch", "servicecidrs", refusal(403), refusal(403));
  mock.watch("servicecidrs").end();
  await cluster.wait(() => mock.requests("watch", "servicecidrs").length, 4);
  assert.equal(cluster.lists.length, 4);
});

Deno.test("a server that answers only errors is left for the next", async () => {
  using sick = startMock({ answer: ({ resource }) => resource !== "version" && refusal(503) });
  using well = startMock();
  await using cluster = await followMock({ settings: { apiServers: [sick.url, well.url] } });
  assert.equal(cluster.source.status().location, well.url);
});

Deno.test("a server that ends or refuses every watch at once is not called in a tight loop", async () => {
  const expired = () => new Response(line("ERROR", { code: 410 }));
  for (const answer of [() => new Response(""), expired]) {
    using mock = startMock({ answer: ({ verb }) => verb === "watch" && answer() });
    await using _cluster = follow(mock.settings, { firstRetryMs: 100 });
    const [first, , , , fifth] = await until(() => mock.requests("watch"), (all) => all.length > 4);
    assert.ok(fifth.at - first.at >= 150);
  }
});

Deno.test("the back-off doubles, is jittered and is capped", () => {
  for (const [failures, longest] of [[1, 250], [3, 1000], [6, 5000], [5000, 5000]]) {
    const waits = Array.from({ length: 50 }, () => backoffMs(failures, 250, 5000));
    assert.ok(waits.every((ms) => ms >= longest / 2 && ms <= longest));
    assert.ok(new Set(waits).size > 40);
  }
});

const problem = (n) => ({ service: `default/web-${n}`, reason: "InvalidValue", message: "Bad" });

Deno.test("Events wait while offline in a bounded queue, and leave at a bounded rate", async () => {
  using mock = startMock({ answer: () => refusal(503) });
  await using cluster = follow(mock.settings, { ...PATIENT, eventMs: 60_000 });
  await cluster.fails(/503/);
  for (let n = 0; n < MAX_WAITING_EVENTS + 10; n++) {
    for (const _twice of [1, 2]) cluster.source.report(problem(n), "uid");
  }
  mock.answer = () => undefined;
  await cluster.wait(() => mock.requests("create", "events").length, EVENT_BURST);
  await sleep(300);
  assert.deepEqual(
    mock.requests("create", "events").map(({ body }) => body.regarding.name),
    Array.from({ length: EVENT_BURST }, (_, n) => `web-${n + 10}`),
  );
});

Deno.test("an Event is tried again after a failure, and dropped when it is forbidden", async () => {
  using mock = startMock({ answer: inTurn("create", "events", refusal(500), refusal(403)) });
  await using cluster = await followMock(mock, { eventMs: 10 });
  for (const n of [1, 2]) cluster.source.report(problem(n), "uid");
  const posted = () => mock.requests("create", "events").map(({ body }) => body.regarding.name);
  await cluster.wait(posted, ["web-1", "web-1", "web-2"]);
  assert.equal(cluster.logged(/Cannot create events.*403/).length, 1);
});

Deno.test("a server may present the trusted CA itself, once tls-server-name is set", async () => {
  const folder = Deno.makeTempDirSync();
  const [own, other] = [await makeCa(folder, "own"), await makeCa(folder, "other")];
  const tls = { cert: Deno.readTextFileSync(own), key: Deno.readTextFileSync(`${folder}/own.key`) };
  using mock = startMock({ tls, services: [apiService("web", 1)] });
  const trusting = (path, more) =>
    writeKubeconfig({ server: mock.url, "certificate-authority": path, ...more }, { token: "t" });

  await assert.rejects(listOnce(trusting(other)), /certificate .* is not trusted/);
  await assert.rejects(listOnce(trusting(own, { "tls-server-name": "x.test" })), /not trusted/);
  await assert.rejects(listOnce(trusting(own)), {
    message: /marked as a CA/,
    fix: /tls-server-name/,
  });
  assert.deepEqual(mock.requests(), []);
  assert.equal((await listOnce(trusting(own, { "tls-server-name": "127.0.0.1" }))).length, 1);
  assert.equal(mock.requests()[0].headers.authorization, "Bearer t");
});

Deno.test("no token is sent over plain HTTP, and no redirect is followed", async () => {
  using elsewhere = startMock();
  using mock = startMock({ answer: () => Response.redirect(`${elsewhere.url}/api/v1/services`) });
  await assert.rejects(listOnce(writeKubeconfig({ server: mock.url }, { token: "t" })), /302/);
  assert.ok(mock.requests().every(({ headers }) => !headers.authorization));
  assert.deepEqual(elsewhere.requests(), []);
});

Deno.test("a plugin that hangs, or prints without end, is stopped", async () => {
  const run = (command, args, limitMs) =>
    runPlugin({ command, args, env: {} }, undefined, new AbortController().signal, limitMs);
  await assert.rejects(run("sleep", ["600"], 100), /did not end within 0\.1 s/);
  await assert.rejects(run("yes", []), /more than 1 MiB/);
});

Deno.test("attempts on a server or proxy that never answers leave no socket open", async () => {
  using frozen = Deno.listen({ hostname: "127.0.0.1", port: 0 });
  let open = 0;
  let accepted = 0;
  (async () => {
    for await (const socket of frozen) {
      accepted++, open++;
      socket.readable.pipeTo(new WritableStream()).catch(() => {}).finally(() => open--);
    }
  })();
  const address = `127.0.0.1:${frozen.addr.port}`;
  for (const name of [undefined, "api.test"]) {
    for (const proxy of [undefined, `http://${address}`, `socks5://${address}`]) {
      const cluster = { server: `https://${address}`, "tls-server-name": name, "proxy-url": proxy };
      {
        await using _cluster = follow(writeKubeconfig(cluster), { connectMs: 100 });
        const enough = accepted + 3;
        await until(() => accepted >= enough);
      }
      await until(() => open, 0, {
        what: `The sockets of ${JSON.stringify(cluster)}`,
      });
    }
  }
});

Deno.test("a process that was busy itself does not take the server for dead", async () => {
  let silences = 0;
  const timer = new SilenceTimer(50, () => silences++);
  setTimeout(() => timer.received(), 100);
  stall(400);
  await sleep(1);
  assert.equal(silences, 0);
  await until(() => silences, 1);
});
