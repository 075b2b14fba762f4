/** The cluster's DNS works, but gives the addresses of pods that the node knows to have moved. */
import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { Corrections } from "../../mod/dns/corrections.ts";
import { ask, command } from "../diagnose/helpers.ts";
import { address, service, sharedApiServer, sleep, startLab, until } from "../lab/mod.ts";
import { pod, Runtime, startShop, stateIs, unplugged, uplinkOf } from "../site/shop.ts";
import { answeredBy, dig, dnsService, headless, MARK, replyTo, serveDns, ZONE } from "./harness.ts";

const api = await sharedApiServer();
const member = (name, host) => pod(name, host, { hostname: name });
const addresses = (...hosts) => hosts.map((host) => address(host)).join(", ");
const correctedBy = async (lab) =>
  (await ask(lab, { command: "status" })).dns.addresses[0].corrected;

/** A DNS pod that gives `members` for `db`, and MARK for every other name. */
function clusterDns(host, members) {
  const server = serveDns(host, {
    state(query) {
      const [{ name, type }] = query.questions;
      const all = name === `db.${ZONE}` ? server.members.map((each) => address(each)) : [MARK];
      return replyTo(query, 0, type === "A" ? all.map((data) => ({ name, type, data })) : []);
    },
  });
  return Object.assign(server, { members });
}

/** A lab whose DNS pod is b2, and where `runtime` runs the only member of `db` at a1. */
function startMember(runtime) {
  runtime.start("db-0", "a1");
  const objects = [headless("db", [member("db-0", "a1")]), dnsService(["b2"])];
  return startLab(objects, { api, flags: [runtime.flag] });
}

Deno.test("a dead node's member is left out, and other names stay with the cluster's DNS", async () => {
  await using lab = await startShop([
    service("web"),
    headless("db", [member("db-0", "a1"), member("db-1", "b1")]),
    dnsService(["a2"]),
  ], { api });
  using _dns = clusterDns("a2", ["a1", "b1"]);
  await until(() => dig(`db.${ZONE}`), addresses("a1", "b1"));
  {
    await using _off = await unplugged(lab, "node-b");
    await until(() => dig(`db.${ZONE}`), addresses("a1"));
    assert.equal(await dig(`db-1.db.${ZONE}`), "NXDOMAIN");
    for (const name of [`web.${ZONE}`, "example.com"]) {
      for (const tcp of [false, true]) assert.equal(await dig(name, "A", { tcp }), MARK);
    }
    const { text } = await command(lab, ["status"], 1);
    assert.match(text, /answered by kube-system\/kube-dns, but by edgeproxy for default\/db/);
    assert.equal(await lab.agent.metric("edgeproxy_dns_fallback_active"), 0);
  }
  await until(() => dig(`db-1.db.${ZONE}`), MARK, { withinMs: 40_000 });
  assert.equal(await correctedBy(lab), undefined);
});

/** A shop with a DNS pod on each node, and one member of `db`, which both pods list at a1. */
async function startTwoDnsPods() {
  const dnsPods = [pod("dns-a", "a2"), pod("dns-b", "b2")];
  const lab = await startShop([headless("db", [member("db-0", "a1")]), dnsService(dnsPods)], {
    api,
  });
  const stack = new AsyncDisposableStack();
  stack.use(lab);
  const [near, far] = ["a2", "b2"].map((host) => stack.use(clusterDns(host, ["a1"])));
  await until(() => dig(`db-0.db.${ZONE}`), MARK);
  return Object.assign(stack, { lab, near, far });
}

const hasBeenChecked = (dns) => until(() => dns.asked.includes(`db.${ZONE}`));
const isLeftAlone = (lab) => until(async () => !await correctedBy(lab));

/** `db` is answered with `host` alone until `dns` has caught up with that. */
async function isCorrectedFor(lab, dns, host) {
  await until(() => correctedBy(lab), ["default/db"]);
  dns.asked.length = 0;
  await hasBeenChecked(dns);
  await sleep(500);
  assert.deepEqual(await correctedBy(lab), ["default/db"]);
  for (let i = 0; i < 10; i++) assert.equal(await dig(`db.${ZONE}`), addresses(host));
  dns.members = [host];
  await isLeftAlone(lab);
}

/** Moves `db` to a3 while node-b is unplugged, so that only the near DNS pod hears of it. */
async function moveMemberWhileDown({ lab, near }) {
  await using _off = await unplugged(lab, "node-b");
  await stateIs(lab, "down");
  near.members = ["a3"];
  await lab.apply(headless("db", [member("db-1", "a3")]));
  await until(() => dig(`db.${ZONE}`), addresses("a3"));
}

Deno.test("a DNS pod that has missed a change while its node was down is not believed", async () => {
  await using shop = await startTwoDnsPods();
  await moveMemberWhileDown(shop);
  await isCorrectedFor(shop.lab, shop.far, "a3");
});

Deno.test("a DNS pod that lags is not believed after the agent's restart either", async () => {
  await using shop = await startTwoDnsPods();
  const { lab, far } = shop;
  await moveMemberWhileDown(shop);
  await stateIs(lab, "up");
  await hasBeenChecked(far);
  await lab.agent.stop();
  await lab.agent.start();
  await isCorrectedFor(lab, far, "a3");
});

Deno.test("an ordinary restart is no reason to check the DNS pods' answers", async () => {
  await using shop = await startTwoDnsPods();
  const { lab, near, far } = shop;
  await lab.agent.stop();
  near.asked.length = far.asked.length = 0;
  await lab.agent.start();
  await sleep(4000);
  assert.ok(![...near.asked, ...far.asked].includes(`db.${ZONE}`));
});

for (const ending of ["while the agent runs", "while the agent is stopped"]) {
  Deno.test(`a DNS pod on the site may miss a change after an outage that ends ${ending}`, async () => {
    await using shop = await startTwoDnsPods();
    const { lab, near, far } = shop;
    await using uplink = uplinkOf(api);
    await uplink.cut([lab.agent]);
    // An outage counts once it has outlasted the pause between two rounds of probes.
    await until(() => existsSync(`${lab.agent.stateDirectory}/dns-lagging`));
    const isStopped = ending.endsWith("stopped");
    if (isStopped) await lab.agent.stop();
    far.asked.length = 0;
    await uplink.restore(isStopped ? [] : [lab.agent]);
    if (isStopped) await lab.agent.start();
    await hasBeenChecked(far);
    await isLeftAlone(lab);

    near.members = ["a3"];
    await lab.apply(headless("db", [member("db-1", "a3")]));
    await isCorrectedFor(lab, far, "a3");
  });
}

Deno.test("a DNS that returns before the API server does is not believed at once", async () => {
  await using lab = await startLab([headless("db", [member("db-0", "a1")]), dnsService(["b2"])], {
    api,
  });
  await using uplink = uplinkOf(api);
  await uplink.cut([lab.agent]);
  await until(() => dig(`db.${ZONE}`, "A", { timeoutMs: 300 }), addresses("a1"));
  // It has heard that the site's pods were marked unready.
  using dns = clusterDns("b2", []);
  await until(() => dig(`web.${ZONE}`), MARK);
  assert.equal(await dig(`db.${ZONE}`), addresses("a1"));
  dns.members = ["a1"];
  await until(() => dig(`db-0.db.${ZONE}`), MARK);
});

Deno.test("a moved member is corrected until the cluster's DNS has its new address too", async () => {
  const runtime = new Runtime();
  await using lab = await startMember(runtime);
  using dns = clusterDns("b2", ["a1"]);
  await until(() => dig(`db-0.db.${ZONE}`), MARK);

  runtime.start("db-0", "a2");
  await until(() => dig(`db.${ZONE}`), addresses("a2"));
  await lab.apply(headless("db", [member("db-0", "a2")]));
  dns.asked.length = 0;
  await until(() => dns.asked.includes(`db.${ZONE}`));
  await sleep(500);
  assert.deepEqual(await correctedBy(lab), ["default/db"]);
  assert.equal(await dig(`db.${ZONE}`), addresses("a2"));

  dns.members = ["a2"];
  await until(() => dig(`db-0.db.${ZONE}`), MARK);
});

Deno.test("a moved member stays corrected while a new DNS pod waits for its verdict", async () => {
  const runtime = new Runtime();
  await using lab = await startMember(runtime);
  using _former = clusterDns("b2", ["a1"]);
  await until(() => dig(`db-0.db.${ZONE}`), MARK);
  runtime.start("db-0", "a2");
  await until(() => dig(`db.${ZONE}`), addresses("a2"));

  // It ignores the probes, so that it has no verdict for 3 s.
  using next = clusterDns("b1", ["a1"]);
  const answer = next.state;
  next.state = (query) =>
    query.questions[0].name.startsWith("kube-dns.") ? undefined : answer(query);
  await lab.apply(dnsService(["b1"]));
  await until(() => next.asked.length > 0);
  assert.equal(await dig(`db.${ZONE}`), addresses("a2"));
  assert.equal(await dig("example.com"), MARK);
  assert.ok(next.asked.includes("example.com"));
});

Deno.test("a DNS that falls silent while many names are being checked is taken over in time", async () => {
  const many = Array.from({ length: 12 }, (_, i) => headless(`db${i}`, [member("db-0", "a1")]));
  await using lab = await startLab([service("web"), many, dnsService(["b2"])], { api });
  await using uplink = uplinkOf(api);
  await uplink.cut([lab.agent]);
  await answeredBy("agent");
  using dns = serveDns("b2");
  const isCheck = ({ questions: [{ name }] }) => name.startsWith("db");
  // The first check is the last query that it hears.
  dns.state = (query) => {
    if (dns.queries.some(isCheck)) return undefined;
    const [{ name, type }] = query.questions;
    return replyTo(query, 0x400, type === "A" ? [{ name, type, data: MARK }] : []);
  };
  await until(() => dns.queries.some(isCheck));
  await answeredBy("agent");
});

Deno.test("a DNS pod that differs is believed after two minutes, unless it is cut off", async () => {
  const corrections = new Corrections({ domain: "cluster.local", clusterIP: "10.96.0.10" });
  const review = (isCutOff) =>
    corrections.review(() => Promise.resolve(false), isCutOff, new AbortController().signal);
  corrections.distrust(["default/db"]);
  await review(false);
  assert.deepEqual(corrections.services, ["default/db"]);

  const later = performance.now() + 121_000;
  performance.now = () => later;
  using _clock = { [Symbol.dispose]: () => delete performance.now };
  await review(true);
  assert.deepEqual(corrections.services, ["default/db"]);
  await review(false);
  assert.deepEqual(corrections.services, []);
});
