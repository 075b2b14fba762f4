/**
 * A shop's outage under traffic by name, with two agents that have no settings, the real controller
 * manager, and a real CoreDNS beyond the uplink.
 */
import assert from "node:assert/strict";
import { ask } from "../diagnose/helpers.ts";
import { startCoreDns } from "../dns/coredns.ts";
import { connectByName, dnsService } from "../dns/harness.ts";
import { FAMILIES, node, service, sleep, startApiServer, startLab, until } from "../lab/mod.ts";
import { anotherBoot } from "../state/reboot.ts";
import { Kubelet, podStates, startControllers } from "./control_plane.ts";
import { hasSaved, listenAs, ON_SITE, peersOf, Runtime, SHOP, shops, uplinkOf } from "./shop.ts";

const APPS = ["till", "stock"];
/** One client is a pod on node-a, and the other is node-b itself. */
const CLIENTS = ["a3", "node-b"];
/** This is the time that docs/reference/site.md promises. */
const WITHDRAWAL_MS = 15_000;
/** And this is the one that docs/reference/dns.md promises. */
const TAKEOVER_MS = 10_000;
const PATIENTLY = { withinMs: 90_000, everyMs: 200 };

/** CoreDNS is lost with the uplink. `cutAt` is when that last happened. */
function uplinkWithDns(lab, toApiServer) {
  const drop = "chain in { type filter hook input priority 0; th dport 53 drop; }";
  const uplink = {
    cutAt: -Infinity,
    async cut(...args) {
      uplink.cutAt = performance.now();
      await lab.sh("ext", `nft 'table inet uplink { ${drop}; }'`);
      await toApiServer.cut(...args);
    },
    async restore(...args) {
      await lab.sh("ext", "nft delete table inet uplink");
      await toApiServer.restore(...args);
    },
  };
  return uplink;
}

/**
 * Two nodes with a pod of each app, and another shop's pod on `ext`. Where the agents are given the
 * shop's label, that pod is one more till.
 */
async function openShop(stack, { evictAfter, isLabelled } = {}) {
  const api = stack.use(
    await startApiServer({ flags: ["--disable-admission-plugins=ServiceAccount"] }),
  );
  const services = [...APPS, "other"].map((app) =>
    service(app, { selector: { app }, trafficDistribution: isLabelled ? "PreferClose" : undefined })
  );
  const far = node("far", { addresses: [], podCIDRs: [], labels: { [SHOP]: "2" } });
  const dns = dnsService([{ host: "ext", nodeName: "far" }], { families: FAMILIES });
  const lab = stack.use(
    await startLab([shops("1", "1"), far, services, dns], { api, start: false }),
  );
  stack.use(await startCoreDns(lab, "ext"));
  const [a, b, elsewhere] = ["node-a", "node-b", "far"].map((name) =>
    stack.use(new Kubelet(api, name))
  );
  stack.use(startControllers(api));
  const nodes = {
    a: { kubelet: a, agent: lab.agent, runtime: new Runtime() },
    b: { kubelet: b, agent: lab.peer, runtime: new Runtime() },
  };
  const uids = {};
  const shop = {
    api,
    lab,
    nodes,
    agents: [lab.agent, lab.peer],
    uplink: uplinkWithDns(lab, stack.use(uplinkOf(api))),
    startSandbox: (name, host) => nodes[host[0]].runtime.start(name, host, { uid: uids[name] }),
    startAgent: ({ agent, runtime, kubelet }, boot = []) => {
      kubelet.boot = boot.id ?? kubelet.boot;
      const wrapper = [...boot, ...runtime.inUsualPlace];
      return agent.start({ flags: isLabelled ? [ON_SITE] : [], wrapper });
    },
    setReachable: (isReachable) => a.isReachable = b.isReachable = isReachable,
    allAre: (state) =>
      until(() => podStates(api), {
        ...Object.fromEntries(Object.keys(uids).map((name) => [name, state])),
        "other-shop": "ready",
      }, PATIENTLY),
  };

  await elsewhere.run("other-shop", isLabelled ? "till" : "other", "ext");
  for (const host of ["a1", "a2", "b1", "b2"]) {
    const app = APPS[host[1] - 1];
    const name = `${app}-${host[0]}`;
    uids[name] = await nodes[host[0]].kubelet.run(name, app, host, evictAfter);
    shop.startSandbox(name, host);
    await listenAs(lab, name, host);
  }
  await shop.allAre("ready");
  for (const each of [nodes.a, nodes.b]) await shop.startAgent(each);
  for (const agent of shop.agents) await until(() => peersOf(agent), ({ length }) => length === 1);
  return shop;
}

/** Each client calls each app by name in each family, without pause, until `end`. */
function startTraffic({ lab, uplink }) {
  const traffic = { chapter: "the start", mayFail: false, calls: 0, faults: [] };
  let isOver = false;
  const caller = async (from, app, family) => {
    for (; !isOver; await sleep(10)) {
      const wasExcused = traffic.mayFail;
      const began = performance.now();
      const who = await connectByName(lab, from, app, { family, timeoutMs: 900 });
      if (who === "unresolved" && began < uplink.cutAt + TAKEOVER_MS) continue;
      // The Services may fall back to the other shop, but with no uplink that would fail too.
      const hasFailed = ["unresolved", "refused", "timeout", "unreachable", "closed", "ext"]
        .includes(who);
      traffic.calls++;
      if (hasFailed ? wasExcused || traffic.mayFail : who.startsWith(`${app}-`)) continue;
      traffic.faults.push(`${traffic.chapter}: ${from} to ${app} in IPv${family} got ${who}`);
    }
  };
  const callers = CLIENTS.flatMap((from) =>
    APPS.flatMap((app) => FAMILIES.map((f) => caller(from, app, f)))
  );
  traffic[Symbol.asyncDispose] = () => (isOver = true, Promise.all(callers));
  traffic.end = async () => {
    await traffic[Symbol.asyncDispose]();
    const logs = [lab.agent, lab.peer].map((agent) => agent.log()).join("\n");
    assert.deepEqual(
      [...new Set(traffic.faults)],
      [],
      `${[...new Set(traffic.faults)].join("\n")}\n${logs}`,
    );
    assert.ok(traffic.calls > 1000, `only ${traffic.calls} calls`);
  };
  return traffic;
}

function allReach(lab, wanted, withinMs = 30_000) {
  const checks = CLIENTS.flatMap((from) =>
    FAMILIES.flatMap((family) =>
      Object.entries(wanted).map(([app, pods]) =>
        until(() => lab.reached(from, app, { family, timeoutMs: 200 }), pods, {
          withinMs,
          everyMs: 200,
        })
      )
    )
  );
  return Promise.all(checks);
}

const EVERY_POD = { till: ["till-a", "till-b"], stock: ["stock-a", "stock-b"] };
const heldOn = async (agent) => (await ask({ agent }, { command: "status" })).held.length;

Deno.test("the cut, a dead pod, a power failure with swapped addresses, and the link's return", async () => {
  await using stack = new AsyncDisposableStack();
  const shop = await openShop(stack);
  const { lab, nodes, agents, uplink } = shop;
  await allReach(lab, EVERY_POD);
  const traffic = stack.use(startTraffic(shop));

  traffic.chapter = "the cut";
  shop.setReachable(false);
  await uplink.cut(agents, { silent: true });
  await shop.allAre("unready");

  Object.assign(traffic, { chapter: "a pod dies", mayFail: true });
  lab.stopEchoes("b2");
  await sleep(WITHDRAWAL_MS);
  traffic.mayFail = false;
  await allReach(lab, { ...EVERY_POD, stock: ["stock-a"] });

  Object.assign(traffic, { chapter: "the power failure", mayFail: true });
  for (const [name, agent] of [["node-a", lab.agent], ["node-b", lab.peer]]) {
    await hasSaved(agent, /stock/, name);
    await lab.reboot(name);
    nodes[name.at(-1)].runtime.losePower();
  }
  for (const host of ["a1", "a2", "b1", "b2"]) lab.stopEchoes(host);
  const restart = (name, host) => (shop.startSandbox(name, host), listenAs(lab, name, host));
  // node-b's pods are back before its agent, at addresses that node-a has saved for each other.
  await restart("till-b", "b2");
  await shop.startAgent(nodes.a, anotherBoot(lab));
  await restart("stock-a", "a1");
  await sleep(1000);
  await shop.startAgent(nodes.b, anotherBoot(lab));
  await allReach(lab, { till: ["till-b"], stock: ["stock-a"] });
  for (const from of CLIENTS) {
    for (const family of FAMILIES) {
      await until(() => connectByName(lab, from, "till", { family }), "till-b");
    }
  }

  Object.assign(traffic, { chapter: "the other pods start", mayFail: false });
  for (const [name, host] of [["till-a", "a2"], ["stock-b", "b1"]]) shop.startSandbox(name, host);
  await sleep(2500);
  for (const [name, host] of [["till-a", "a2"], ["stock-b", "b1"]]) await listenAs(lab, name, host);
  await allReach(lab, EVERY_POD);

  traffic.chapter = "the link returns";
  await uplink.restore(agents);
  for (const agent of agents) await until(() => heldOn(agent), APPS.length);
  await allReach(lab, EVERY_POD);

  traffic.chapter = "the kubelets report";
  shop.setReachable(true);
  for (const isReady of [false, true]) {
    for (
      const [name, host] of Object.entries({
        "till-a": "a2",
        "stock-b": "b1",
        "stock-a": "a1",
        "till-b": "b2",
      })
    ) {
      await sleep(700);
      await nodes[host[0]].kubelet.report(name, host, isReady);
    }
  }
  await shop.allAre("ready");
  await allReach(lab, EVERY_POD);
  for (const agent of agents) {
    const report = () => ask({ agent }, { command: "status" });
    await until(
      report,
      ({ healthy, moved, peers }) => healthy && !moved.length && !peers[0].unconfirmed,
    );
  }
  await traffic.end();
});

async function loseHeartbeats(isLabelled) {
  await using stack = new AsyncDisposableStack();
  const shop = await openShop(stack, { evictAfter: 8, isLabelled });
  const { lab, nodes, agents, uplink } = shop;
  await allReach(lab, EVERY_POD);
  const traffic = stack.use(startTraffic(shop));

  traffic.chapter = "heartbeats are lost while the watch lives";
  shop.setReachable(false);
  await shop.allAre("unready");
  await allReach(lab, EVERY_POD);

  traffic.chapter = "the eviction";
  await uplink.cut(agents);
  await shop.allAre("evicted");
  traffic.chapter = "the link returns for a moment";
  await uplink.restore(agents);
  await uplink.cut(agents, { silent: true });
  await allReach(lab, EVERY_POD);

  traffic.chapter = "the pods are replaced";
  await uplink.restore(agents);
  shop.setReachable(true);
  const { kubelet, runtime } = nodes.a;
  for (const [app, host] of [["till", "a1"], ["stock", "a2"]]) {
    await kubelet.remove(`${app}-a`);
    await allReach(lab, { [app]: [`${app}-b`] });
    runtime.stop(`${app}-a`);
    await listenAs(lab, `${app}-new`, host);
    await kubelet.run(`${app}-new`, app, host);
    await allReach(lab, { [app]: [`${app}-new`] });
  }
  await traffic.end();
}

Deno.test("lost heartbeats, an eviction, and a link that returns for a moment", () =>
  loseHeartbeats(false));

Deno.test("the same with a site label, where no traffic may leave for another shop", () =>
  loseHeartbeats(true));
