/** A peer's Node crosses the uplink only when something in it matters. */
import assert from "node:assert/strict";
import { follow } from "../../kube/harness.ts";
import { startUplink } from "../../kube/relays.ts";
import { API_SERVER_NAME, node, service, sharedApiServer, until } from "../../lab/mod.ts";
import { heartbeat, setReady, SHOP, topology } from "../../site/shop.ts";

const api = await sharedApiServer();
const PEER = "node-b";
const NODE_BYTES = 50_000;
const TRANSPORTS = { "Deno's client": {}, "node:https": { "tls-server-name": API_SERVER_NAME } };
const patch = (body, part = "") => api.call("PATCH", `/api/v1/nodes/${PEER}${part}`, body);

/** A source that follows a large, Ready Node. */
async function followPeer(fields) {
  const labels = { [SHOP]: "17" };
  await api.apply(node("node-a", { labels }), node(PEER, { labels }));
  await patch({ metadata: { annotations: { padding: "x".repeat(NODE_BYTES) } } });
  await heartbeat(api, PEER);
  const uplink = await startUplink(api.port);
  const cluster = { server: `https://${uplink.address}`, ...fields };
  const site = follow(api.writeKubeconfig("relayed", { cluster }), { watchMs: 60_000 });
  const { nodes } = site.source;
  nodes.follow([PEER]);
  await site.wait(() => site.source.status().behind, []);
  await site.wait(() => nodes.heartbeat(PEER), (time) => time > 0);
  return {
    ...site,
    nodes,
    uplink,
    peer: () => site.get("Node", PEER),
    /** Resolves to the time of the report. */
    async skipAReport() {
      const { status } = await heartbeat(api, PEER);
      await site.wait(() => nodes.heartbeat(PEER) === undefined, true);
      return Date.parse(status.conditions[0].lastHeartbeatTime);
    },
    async [Symbol.asyncDispose]() {
      await site[Symbol.asyncDispose]();
      uplink[Symbol.dispose]();
      await api.remove(node(PEER));
    },
  };
}

for (const [transport, fields] of Object.entries(TRANSPORTS)) {
  Deno.test(`${transport}: reports are skipped, and a Node that is not Ready arrives whole`, async () => {
    await using site = await followPeer(fields);
    const { uplink } = site;
    const before = uplink.bytesDown;
    await site.skipAReport();
    for (let i = 0; i < 9; i++) await heartbeat(api, PEER);
    const { metadata } = await setReady(api, PEER, "Unknown");
    await site.wait(() => site.peer().unheard, true);
    assert.deepEqual(site.changes.map(({ version }) => version), [+metadata.resourceVersion]);
    const bytes = uplink.bytesDown - before;
    assert.ok(bytes > NODE_BYTES && bytes < 1.5 * NODE_BYTES, `${bytes} bytes`);
    assert.deepEqual([site.source.status().connected, site.logged(/Cannot/)], [true, []]);
  });

  Deno.test(`${transport}: once reports are awaited, the last is fetched and none is skipped`, async () => {
    await using site = await followPeer(fields);
    const last = await site.skipAReport();
    site.nodes.awaitReports([PEER]);
    await until(() => site.nodes.heartbeat(PEER), last);
    await heartbeat(api, PEER, "another");
    await until(() => site.peer().boot, "another");
    assert.ok(site.nodes.heartbeat(PEER) > last);
  });
}

Deno.test("a report that is awaited during a watch of rows is not skipped", async () => {
  await using site = await followPeer();
  site.nodes.awaitReports([PEER]);
  await heartbeat(api, PEER, "another");
  await until(() => site.peer().boot, "another");
});

Deno.test("after an outage the source is not connected until its peers have caught up", async () => {
  await using site = await followPeer();
  site.uplink.down = true;
  site.uplink.cut();
  await site.fails(/Cannot reach/);
  await setReady(api, PEER, "Unknown");
  // After a later change to another Node, the peer's event does not prove that it is the last.
  await api.apply(node("node-c"));
  await api.remove(node("node-c"));
  site.uplink.down = false;
  await site.connected();
  assert.equal(site.peer().unheard, true);
});

for (const [status, unheard] of [["Unknown", true], ["False", undefined]]) {
  Deno.test(`a peer counts as Unknown if the uplink fails just after its row for ${status}`, async () => {
    await using site = await followPeer();
    const { uplink } = site;
    await site.skipAReport();
    // The row is still on its way when the uplink fails, so the request for the Node is lost.
    uplink.delayMs = 1000;
    const before = uplink.bytesDown;
    const { metadata } = await setReady(api, PEER, status);
    await until(() => uplink.bytesDown > before + 200);
    uplink.down = true;
    uplink.forget();
    await site.wait(() => site.peer().unheard, true);
    assert.equal(site.peer().readySince, undefined);
    assert.deepEqual(site.changes.map(({ version }) => version), [+metadata.resourceVersion]);

    [uplink.down, uplink.delayMs] = [false, 0];
    uplink.cut();
    await site.wait(() => site.changes.length, 2);
    assert.equal(site.peer().unheard, unheard);
  });
}

Deno.test("a peer's new address is delivered", async () => {
  await using site = await followPeer();
  await site.skipAReport();
  await patch({ status: { addresses: [{ type: "InternalIP", address: "192.0.2.7" }] } }, "/status");
  await until(() => site.peer().addresses, ["192.0.2.7"]);
});

Deno.test("a peer's deletion is delivered", async () => {
  await using site = await followPeer();
  await site.skipAReport();
  await api.remove(node(PEER));
  await until(() => site.keys("Node"), ["node-a"]);
});

Deno.test("what a row hides is read within twelve reports", async () => {
  await using site = await followPeer();
  await patch({ metadata: { labels: { [SHOP]: "18" } } });
  for (let i = 0; i < 11; i++) await heartbeat(api, PEER);
  await until(() => site.peer().labels[SHOP], "18");
});

Deno.test("a peer's labels are current while a Service has topology keys", async () => {
  await using site = await followPeer();
  await patch({ metadata: { labels: { [SHOP]: "18" } } });
  await site.skipAReport();
  await api.apply(service("near", { metadata: topology(SHOP) }));
  await until(() => site.peer().labels[SHOP], "18");
  await patch({ metadata: { labels: { [SHOP]: "19" } } });
  await until(() => site.peer().labels[SHOP], "19");
  await api.remove(service("near"));
});
