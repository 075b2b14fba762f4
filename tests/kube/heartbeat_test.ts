/** How an idle connection is told from a dead one, with a real server across a real link. */
import assert from "node:assert/strict";
import { API_SERVER_NAME } from "../lab/api_server.ts";
import {
  address,
  API_ADDRESS,
  service,
  sharedApiServer,
  sleep,
  startLab,
  until,
} from "../lab/mod.ts";
import { withMounts } from "../setup/stand_in.ts";
import { uplinkOf } from "../site/shop.ts";
import { follow, followMock, writeKubeconfig } from "./harness.ts";
import { line, startMock } from "./mock_server.ts";
import { startUplink } from "./relays.ts";

const api = await sharedApiServer();
const WEB = service("web", { endpoints: ["a1"] });

/** For each connection to the server, the seconds until the kernel's next probe. */
async function keepalives(lab) {
  const lines = (await lab.sh("node-a", `ss -Htno state established dst ${API_ADDRESS}`)).trim();
  return lines.split("\n").map((line) => Number(/keepalive,(\d+)/.exec(line)?.[1]));
}

async function requests(pattern) {
  const lines = (await api.call("GET", "/metrics")).split("\n")
    .filter((line) => line.startsWith("apiserver_request_total{") && pattern.test(line));
  return lines.reduce((sum, line) => sum + Number(line.split(" ").at(-1)), 0);
}

const WATCHES = /resource="(services|endpointslices)".*verb="WATCH"/;

Deno.test("an idle connection renews no watch, and the kernel finds it dead", async () => {
  await using lab = await startLab(WEB, { api });
  await using uplink = uplinkOf(api);
  await until(() => keepalives(lab), (all) => all.length === 1 && all[0] <= 9);
  const ended = await requests(WATCHES);
  // This is longer than a round of short watches, and past the first ping.
  await sleep(37_000);
  assert.equal(await requests(WATCHES), ended);
  // A scrape would send a ping, so there is none. The next ping is due in over 30 s.
  await uplink.cut([], { silent: true });
  await until(() => lab.agent.log(), /an idle connection has timed out/);
  await lab.apply(service("web", { endpoints: ["a2"] }));
  await uplink.restore([lab.agent]);
  await until(() => lab.connect("a3", "web"), "a2");
});

Deno.test("--metered-uplink delays the keepalive probe", async () => {
  await using lab = await startLab(WEB, { api, flags: ["--metered-uplink"] });
  await until(() => keepalives(lab), (all) => all.length === 1 && all[0] > 20 && all[0] <= 39);
});

Deno.test("a server that is given by name gets the keepalive, and no other host with its port", async () => {
  const ports = [{ name: "tcp", protocol: "TCP", port: 80, targetPort: api.port, nodePort: 30080 }];
  const other = service("other", { endpoints: ["b1"], type: "NodePort", ports });
  await using lab = await startLab(other, { api, start: false });
  const hosts = `${lab.directory}/hosts`;
  Deno.writeTextFileSync(hosts, `${API_ADDRESS} ${API_SERVER_NAME}\n`);
  await lab.agent.start({
    flags: [`--master=https://${API_SERVER_NAME}:${api.port}`],
    config: { nodePortAddresses: ["primary", "localhost"] },
    wrapper: withMounts(`mount --bind ${hosts} /etc/hosts`),
  });
  lab.listen("b1", address("b1"), api.port);
  using relayed = lab.open("node-a", "127.0.0.1", { port: 30080 });
  assert.equal(await relayed.who(), "b1");

  // The next connection to the server is made while the relayed one is open.
  const before = await lab.sh("node-a", `ss -Htn state established dst ${API_ADDRESS}`);
  await uplinkOf(api).reset();
  await until(
    () => lab.sh("node-a", `ss -Htn state established dst ${API_ADDRESS}`),
    (now) => now !== before,
  );
  await until(() => keepalives(lab), (all) => all.length === 1 && all[0] <= 9);
  assert.match(await lab.sh("node-a", `ss -Htno dst ${address("b1")}`), /keepalive,\d+min/);
});

Deno.test("pings keep the state's age low with no new watch, and find a frozen server", async () => {
  // This process has other connections to the server, so `pingOnlyMs` is what applies.
  const timing = { pingOnlyMs: 200, longWatchMs: 3_600_000, graceMs: 1000 };
  await using cluster = follow(api.kubeconfig, timing);
  await cluster.connected();
  const [watches, since] = [await requests(WATCHES), Date.now() + 3000];
  await cluster.wait(() => cluster.source.status().currentAt > since);
  assert.ok(cluster.source.status().lastContact > since);
  assert.equal(await requests(WATCHES), watches);
  api.freeze();
  try {
    await cluster.fails(/no answer within 1 s/);
  } finally {
    api.thaw();
  }
});

for (const [how, pingOnlyMs] of [["watches that end", undefined], ["pings, if metered,", 300]]) {
  Deno.test(`behind a balancer on this host, ${how} find a dead uplink`, async () => {
    using uplink = await startUplink(api.port);
    const server = { server: `https://${uplink.address}`, "certificate-authority": api.caFile };
    const timing = { pingMs: 3_600_000, longWatchMs: 3_600_000, pingOnlyMs, graceMs: 1000 };
    await using cluster = follow(writeKubeconfig(server, { token: api.tokens.proxy }), timing);
    await cluster.connected();
    await sleep(1500);
    assert.equal(uplink.accepted, 1);
    uplink.forget();
    await cluster.wait(() => uplink.accepted, 2);
  });
}

Deno.test("confirm pings the server, unless a ping was sent within the given time", async () => {
  await using cluster = follow(api.kubeconfig, { pingOnlyMs: 3_600_000, longWatchMs: 3_600_000 });
  await cluster.connected();
  await sleep(50);
  const [{ source }, askedAt] = [cluster, Date.now()];
  await source.confirm(60_000);
  assert.ok(source.status().currentAt < askedAt);
  await source.confirm(10);
  assert.ok(source.status().currentAt >= askedAt - 1);
});

Deno.test("bookmarks postpone a ping, but not for ever, and the age allows for that", async () => {
  using mock = startMock();
  await using cluster = await followMock(mock, { pingOnlyMs: 1000, longWatchMs: 3_600_000 });
  const bookmark = line("BOOKMARK", { metadata: { resourceVersion: "11" } });
  const sender = setInterval(() => mock.watch("nodes").send(bookmark), 100);
  const pings = () => mock.requests("list", "livez");
  const gapMs = () => cluster.source.status().proofPeriodMs;
  try {
    await cluster.wait(() => pings().length, 2);
  } finally {
    clearInterval(sender);
  }
  assert.ok(pings()[1].at - pings()[0].at > 1500);
  assert.ok(gapMs() > 1900);
  await cluster.wait(() => gapMs() < 1500, true);
});
