/** An API server that is slow, partly broken or restored from a backup, and YurtHub's cache. */
import assert from "node:assert/strict";
import { follow, followMock, listOnce, PATIENT } from "../../kube/harness.ts";
import {
  apiService,
  inTurn,
  line,
  listText,
  openAnswer,
  refusal,
  startMock,
} from "../../kube/mock_server.ts";
import { startUplink } from "../../kube/relays.ts";
import { sleep } from "../../lab/mod.ts";

const never = () => new Promise(() => {});
const services = [apiService("web", 1)];

Deno.test("a server whose every answer is later than the deadline is only slow", async () => {
  using mock = startMock({ services, answer: () => sleep(700) });
  await using cluster = await followMock(mock, { connectMs: 200, stallMs: 400 });
  assert.deepEqual(cluster.keys("Service"), ["default/web"]);
  for (const [i, name] of ["second", "third"].entries()) {
    mock.watch().send(line("ADDED", apiService(name, 11 + i)));
    await cluster.sees(name);
    mock.watch().end();
    await cluster.wait(() => mock.watch() !== undefined);
  }
  assert.deepEqual(cluster.source.status().behind, []);
  assert.equal(mock.requests("list").length, 1);
  assert.equal((await listOnce(mock.settings, { connectMs: 400 })).length, 1);
});

Deno.test("an answer that waits behind another's download is not given up", async () => {
  const slow = openAnswer();
  const downloaded = Promise.withResolvers();
  using mock = startMock({
    answer: ({ verb, resource }) =>
      verb === "watch" ? downloaded.promise : resource === "services" && slow.response,
  });
  await using cluster = follow(mock.settings, { ...PATIENT, stallMs: 500 });
  for (const piece of listText(services, 10).match(/.{1,10}/g)) {
    slow.send(piece);
    await sleep(100);
  }
  slow.end();
  downloaded.resolve();
  await cluster.connected();
  assert.equal(mock.requests("list", "version").length, 1);
});

Deno.test("a watch whose end waits behind a rollout is not taken for an outage", async () => {
  using mock = startMock();
  await using cluster = await followMock(mock, { graceMs: 500 });
  for (let version = 11; version < 41; version++) {
    mock.watch().send(line("MODIFIED", apiService("web", version)));
    await sleep(100);
  }
  assert.equal(mock.requests("list", "version").length, 1);
  await cluster.wait(() => mock.requests("list", "version").length > 1);
});

for (const [fault, answer] of [["fails", () => refusal(500)], ["hangs", never]]) {
  Deno.test(`a /version that ${fault} delays nothing`, async () => {
    using mock = startMock({
      services,
      answer: ({ resource }) => resource === "version" && answer(),
    });
    await using cluster = await followMock(mock, { connectMs: 200 });
    assert.deepEqual(cluster.keys("Service"), ["default/web"]);
    assert.equal((await listOnce(mock.settings, { connectMs: 200 })).length, 1);
  });
}

for (
  const [kind, broken, fault, answer] of [
    ["ServiceCIDR", "servicecidrs", "500", () => refusal(500)],
    ["Node", "nodes", "403", () => refusal(403)],
    ["Node", "nodes", "no answer", never],
  ]
) {
  Deno.test(`${fault} on ${broken} is logged, skipped and retried`, async () => {
    using mock = startMock({ services, answer: ({ resource }) => resource === broken && answer() });
    await using cluster = await followMock(mock, { nonEssentialMs: 200, stuckMs: 2000 });
    await cluster.wait(() => cluster.skipped, [kind]);
    const { behind, error } = cluster.source.status();
    assert.deepEqual([behind, cluster.keys("Service")], [[kind], ["default/web"]]);
    assert.match(error, new RegExp(broken));
    assert.equal(cluster.logged(new RegExp(`Continuing without ${broken}`)).length, 1);
    assert.equal((await listOnce(mock.settings, { stuckMs: 500 })).length, 1);

    mock.answer = () => undefined;
    await cluster.wait(() => cluster.keys(kind), []);
  });
}

for (const [kind, broken] of [["Service", "services"], ["EndpointSlice", "endpointslices"]]) {
  Deno.test(`a 500 on ${broken} is never skipped`, async () => {
    using mock = startMock({ answer: ({ resource }) => resource === broken && refusal(500) });
    await using cluster = follow(mock.settings, { ...PATIENT, nonEssentialMs: 10 });
    await cluster.wait(() => mock.requests("list", broken).length > 5);
    const { connected, behind } = cluster.source.status();
    assert.deepEqual([connected, behind, cluster.skipped], [false, [kind], []]);
  });
}

Deno.test("watches that are accepted and end at once do not count as connected", async () => {
  using mock = startMock();
  await using cluster = await followMock(mock);
  mock.answer = ({ verb, resource }) =>
    verb === "watch" && resource === "services" && new Response("");
  mock.watch().end();
  await cluster.fails(/every watch ends at once/);
  assert.equal(cluster.source.status().connected, false);
  mock.answer = () => undefined;
  await cluster.connected();
});

Deno.test("a restore that has passed our version is found by one list, and at most one a period", async () => {
  using mock = startMock({ services: [apiService("lost", 9)] });
  using uplink = await startUplink(Number(new URL(mock.url).port));
  const timing = { relistDelayMs: 100, relistPeriodMs: 60_000 };
  await using cluster = await followMock(
    { settings: { master: `http://${uplink.address}` } },
    timing,
  );
  const reconnect = async () => {
    const watches = mock.requests("watch").length;
    uplink.cut();
    await cluster.wait(() => mock.requests("watch").length > watches);
    await sleep(250);
    mock.watch().end();
    await cluster.wait(() => mock.requests("watch").length > watches + 1);
  };
  Object.assign(mock, { services: [apiService("restored", 3)], version: 500 });
  await reconnect();
  assert.deepEqual(cluster.keys("Service"), ["default/restored"]);
  await reconnect();
  assert.equal(mock.requests("list").length, 2);
});

Deno.test("YurtHub is called as kube-proxy, and never for a page, which it would cache as the whole", async () => {
  const cut = new Response(listText(services, 10).slice(0, -20));
  using hub = startMock({ port: 10261, services, answer: inTurn("list", "services", cut) });
  await using cluster = await followMock(hub);
  assert.deepEqual(cluster.keys("Service"), ["default/web"]);
  for (const { headers, query } of hub.requests()) {
    assert.match(headers["user-agent"], /^kube-proxy\/.* edgeproxy\//);
    assert.equal(query.limit, undefined);
  }
});

Deno.test("plain HTTP is warned of, unless it stays on this node", async () => {
  const hosts = ["127.0.0.1:1", "[::1]:1", "localhost:1", "192.0.2.1:1", "127.0.0.1.test:1"];
  await using cluster = follow({ apiServers: hosts.map((host) => `http://${host}`) });
  const named = cluster.logged(/is plain HTTP/).map((text) => text.split(" ")[0]);
  assert.deepEqual(named, ["http://192.0.2.1:1", "http://127.0.0.1.test:1"]);
});
