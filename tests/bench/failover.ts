/** How long a VIP is unreachable when its active node dies, with no API server. */
import { sleep, startApiServer, startLab, until } from "../lab/mod.ts";
import { usageOf } from "../lab/usage.ts";
import { activeNodes, balancer, NODES, plug, startKeepalived, unplug, VIP } from "../vip/lan.ts";
import { median } from "./probe.ts";

const ATTEMPT_MS = 5;
/** Past an agent's first collection of garbage, and the runtime's own a little later. */
const SETTLE_MS = 35_000;

/** Under keepalived, edgeproxy only proxies, so a connection goes the same way in every row. */
const CONTENDERS = [
  { name: "edgeproxy", flags: ["--announce"] },
  { name: "keepalived, `advert_int 0.1`", seconds: 0.1 },
  { name: "keepalived, default `advert_int 1`", seconds: 1 },
];

async function failOver(lab, holder) {
  const answers = async () => await lab.connect("ext", VIP, { timeoutMs: ATTEMPT_MS }) === "router";
  let [lastAnswer, gapMs, isUnplugged] = [performance.now(), 0, false];
  const unplugging = sleep(50).then(() => unplug(lab, holder)).then(() => isUnplugged = true);
  for (let isOver = false; !isOver; await sleep(1)) {
    const wasUnplugged = isUnplugged;
    if (performance.now() - lastAnswer > 20_000) throw new Error("The address did not fail over");
    if (!await answers()) continue;
    gapMs = Math.max(gapMs, performance.now() - lastAnswer);
    [lastAnswer, isOver] = [performance.now(), wasUnplugged];
  }
  await unplugging;
  return gapMs;
}

async function measureRow(api, { name, flags = [], seconds }, { failovers, idleMs }) {
  api.thaw();
  const backend = "10.250.0.1";
  await using lab = await startLab(balancer([backend], { families: [4], ingress: [VIP[4]] }), {
    api,
    flags,
  });
  await lab.peer.start({ flags });
  // On the LAN, so that it outlives either node.
  lab.listen(undefined, backend, 8080, "router");
  await using others = new AsyncDisposableStack();
  others.defer(() => lab.stopEchoes(undefined));
  const lines = ["version 3", "virtual_router_id 51", "nopreempt", `advert_int ${seconds}`];
  const daemons = (seconds ? NODES : [])
    .map((node) => others.use(startKeepalived(node, VIP[4], lines)));
  const holder = async () =>
    (await until(() => activeNodes(lab), ({ length }) => length === 1, { everyMs: 1 }))[0];

  const first = NODES.indexOf(await holder());
  await sleep(SETTLE_MS);
  const usages = () =>
    [first, 1 - first].map((i) => {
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

  api.freeze();
  const [gaps, heals] = [[], []];
  for (let round = 0; round < failovers; round++) {
    // At any point between two advertisements.
    await sleep(2000 + Math.random() * 1000);
    const dying = await holder();
    await lab.sh("ext", "ip neigh flush all");
    await until(() => lab.connect("ext", VIP), "router");
    gaps.push(await failOver(lab, dying));
    await plug(lab, dying);
    const plugged = performance.now();
    await holder();
    heals.push(performance.now() - plugged);
  }
  const [gapMs, worstGapMs, worstHealMs] = [median(gaps), Math.max(...gaps), Math.max(...heals)];
  return { name, gapMs, worstGapMs, worstHealMs, holderCpu, standbyCpu, mib: after[0].mib };
}

export async function measureFailover(options) {
  await using api = await startApiServer();
  const rows = [];
  for (const contender of CONTENDERS) {
    console.log(`${options.failovers} failovers: ${contender.name}`);
    rows.push(await measureRow(api, contender, options));
  }
  return { count: options.failovers, rows };
}
