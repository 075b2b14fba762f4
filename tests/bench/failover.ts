/** Of three nodes with a pod each, the one that has the VIP dies. How long do new connections fail? */
import { sleep, startApiServer, startLab, until } from "../lab/mod.ts";
import { usageOf } from "../lab/usage.ts";
import { Kubelet, startControllers } from "../site/control_plane.ts";
import { peersOf } from "../site/shop.ts";
import { activeNodes, balancer, plug, podOn, startKeepalived, unplug, VIP } from "../vip/lan.ts";
import { median } from "./probe.ts";
import { proxies } from "./proxies.ts";

const NODES = ["node-a", "node-b", "node-c"];
const PODS = NODES.map(podOn);
/** Each client opens a connection this often, and gives it less time than TCP takes to retry. */
const [EVERY_MS, TIMEOUT_MS] = [20, 250];
/** The failures are over when this long has passed without one. */
const QUIET_MS = 3000;
/** The move of the VIP itself is timed more finely, by one connection after another. */
const ATTEMPT_MS = 5;
/** Past an agent's first collection of garbage, and the runtime's own a little later. */
const SETTLE_MS = 35_000;
const PATIENTLY = { withinMs: 120_000 };

/** Returns when the last connection that failed was opened, and how many failed. */
async function failuresOf(lab, from, target, died) {
  const [result, pending] = [{ ms: 0, failed: 0 }, []];
  for (
    let at = 0;
    at < result.ms + QUIET_MS;
    await sleep(died + (at += EVERY_MS) - performance.now())
  ) {
    if (at > PATIENTLY.withinMs) throw new Error(`Connections from ${from} go on failing`);
    const ms = performance.now() - died;
    pending.push(
      lab.connect(from, target, { timeoutMs: TIMEOUT_MS }).then((who) => {
        if (!PODS.includes(who)) {
          [result.ms, result.failed] = [Math.max(result.ms, ms), result.failed + 1];
        }
      }),
    );
  }
  await Promise.all(pending);
  return result;
}

async function kill(lab, node) {
  await lab.sh("ext", "ip neigh flush all");
  await until(() => lab.connect("ext", VIP), (who) => PODS.includes(who));
  await unplug(lab, node);
  const died = performance.now();
  const [moveMs, vip, ...clients] = await Promise.all([
    until(() => lab.connect("ext", VIP, { timeoutMs: ATTEMPT_MS }), (who) => PODS.includes(who), {
      everyMs: 1,
    })
      .then(() => performance.now() - died),
    failuresOf(lab, "ext", VIP, died),
    ...NODES.filter((each) => each !== node).map((each) =>
      failuresOf(lab, podOn(each), "web", died)
    ),
  ]);
  // The node that takes the VIP over may know sooner than the other.
  return { moveMs, vip, clusterIp: clients.sort((a, b) => b.ms - a.ms)[0] };
}

/** The site, with the real controller manager at its default pace. */
async function openSite(stack, proxy, advertSeconds) {
  const api = stack.use(
    await startApiServer({ flags: ["--disable-admission-plugins=ServiceAccount"] }),
  );
  const web = balancer(undefined, { selector: { app: "web" }, families: [4], ingress: [VIP[4]] });
  const lab = stack.use(await startLab(web, { api, hasThirdNode: true, start: false }));
  const cluster = stack.use(new AsyncDisposableStack());
  const kubelets = NODES.map((node) => cluster.use(new Kubelet(api, node, { isRealPace: true })));
  cluster.use(startControllers(api, { isRealPace: true }));
  for (const [i, pod] of PODS.entries()) await kubelets[i].run(pod, "web", pod);
  for (const node of NODES) await lab.agentOn(node).start(proxy);
  const lines = ["version 3", "virtual_router_id 51", "nopreempt", `advert_int ${advertSeconds}`];
  const daemons = advertSeconds
    ? NODES.map((node) => stack.use(startKeepalived(node, VIP[4], lines)))
    : [];

  const holder = async () =>
    (await until(() => activeNodes(lab, VIP[4], NODES), ({ length }) => length === 1, {
      everyMs: 1,
    }))[0];
  async function allWell() {
    for (const node of NODES) {
      await until(
        () => lab.reached(podOn(node), "web", { timeoutMs: TIMEOUT_MS }),
        PODS,
        PATIENTLY,
      );
      if (!advertSeconds) {
        await until(() => peersOf(lab.agentOn(node)), ({ length }) => length === 2);
      }
    }
  }
  await allWell();
  return { api, lab, proxy, cluster, kubelets, daemons, holder, allWell };
}

async function measureCost({ lab, daemons, holder }, idleMs) {
  const active = NODES.indexOf(await holder());
  await sleep(SETTLE_MS);
  const usages = () =>
    [active, (active + 1) % NODES.length].map((i) => {
      const all = [lab.agentOn(NODES[i]), daemons[i]].filter(Boolean).map(({ pid }) =>
        usageOf(pid)
      );
      const sum = (field) => all.reduce((total, each) => total + each[field], 0);
      return { cpuMs: sum("cpuMs"), mib: sum("mib") };
    });
  const before = usages();
  await sleep(idleMs);
  const after = usages();
  const [holderCpu, standbyCpu] = after.map(({ cpuMs }, i) =>
    (cpuMs - before[i].cpuMs) / idleMs * 100
  );
  return { holderCpu, standbyCpu, mib: after[0].mib };
}

async function measureDeaths(site, deaths) {
  const { lab, proxy, cluster, kubelets, daemons, holder, allWell } = site;
  const rounds = [];
  while (rounds.length < deaths) {
    // At any point between two advertisements, and between two keepalives.
    await sleep(2000 + Math.random() * 1000);
    const dying = await holder();
    const [kubelet, pod] = [kubelets[NODES.indexOf(dying)], podOn(dying)];
    kubelet.isReachable = false;
    const round = await kill(lab, dying);
    await plug(lab, dying);
    const plugged = performance.now();
    await holder();
    rounds.push({ ...round, healMs: performance.now() - plugged });
    console.log(`  ${dying}: ${JSON.stringify(round, (_, value) => value.toFixed?.() ?? value)}`);

    kubelet.isReachable = true;
    for (const node of NODES) {
      // Otherwise a source port that is used again could inherit the entry of a failed connection.
      await lab.sh(node, "conntrack -F 2>&1");
      // An agent takes a node back more slowly after each death, unless it is restarted.
      if (!daemons.length) {
        await lab.agentOn(node).stop().then(() => lab.agentOn(node).start(proxy));
      }
    }
    if (!cluster.disposed) await sleep(1000).then(() => kubelet.report(pod, pod, true));
    await allWell();
  }
  const figures = (name, of) => {
    const values = rounds.map(of);
    return { [name]: median(values), [`${name}Worst`]: Math.max(...values) };
  };
  return {
    deaths,
    ...figures("clusterIpSeconds", ({ clusterIp }) => clusterIp.ms / 1000),
    ...figures("clusterIpFailed", ({ clusterIp }) => clusterIp.failed),
    ...figures("vipSeconds", ({ vip }) => vip.ms / 1000),
    ...figures("vipFailed", ({ vip }) => vip.failed),
    ...figures("moveMs", ({ moveMs }) => moveMs),
    ...figures("healMs", ({ healMs }) => healMs),
  };
}

export async function measureFailover({ failovers, idleMs, peers }) {
  const contenders = proxies(peers.slice(0, 1)).flatMap((proxy) =>
    proxy.command
      ? [0.1, 1].map((
        seconds,
      ) => [`${proxy.name}, keepalived \`advert_int ${seconds}\``, proxy, seconds])
      : [[proxy.name, { flags: ["--announce"] }]]
  );
  const rows = [];
  for (const [name, proxy, advertSeconds] of contenders) {
    console.log(name);
    await using stack = new AsyncDisposableStack();
    const site = await openSite(stack, proxy, advertSeconds);
    const cost = await measureCost(site, idleMs);
    // Each of kube-proxy's rounds takes a minute.
    const deaths = advertSeconds ? Math.ceil(failovers / 4) : failovers;
    rows.push({ name, ...cost, ...await measureDeaths(site, deaths) });
    if (advertSeconds) continue;
    await site.cluster.disposeAsync();
    site.api.freeze();
    rows.push({ name: `${name}, with no API server`, ...await measureDeaths(site, deaths) });
  }
  return { perSecond: 1000 / EVERY_MS, rows };
}
