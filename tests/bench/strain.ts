/** Whether the agent goes on committing and answering under what is legal, but heavy. */
import { dump } from "js-yaml";
import { range } from "../dataplane/packets/expect.ts";
import { httpGet, sleep, startApiServer, startLab } from "../lab/mod.ts";
import { writeAtomically } from "../lab/shell.ts";
import { usageOf } from "../lab/usage.ts";
import { fillerService, fillerSlice, grow, tcpService, tcpSlice } from "./cluster.ts";
import { median, timeUntilServed } from "./probe.ts";

const [SCRAPERS, SCRAPED_SERVICES] = [200, 2000];
const FILE_EDITS = 3;
/** The rest of a List is headless: what is measured is the reading, not the kernel's load. */
const ROUTED_SERVICES = 5000;
const LIVEZ_EVERY_MS = 50;

const exactly = (count) => count.toLocaleString("en-US");
const probeOn = (host) => [tcpService("probe"), tcpSlice("probe", [host])];

/** `change(host)` moves the probe's endpoint. `load` is called again and again meanwhile. */
async function measureRow(lab, change, { changes, patienceMs }, loads = []) {
  await lab.agent.start({ wait: false });
  const startMs = await timeUntilServed(lab, ["a1"], patienceMs);
  await lab.agent.healthy(patienceMs);
  await lab.sh("node-a", "conntrack -F");
  await sleep(5000);

  let [livezMs, isOver] = [0, false];
  const askLivez = async () => {
    const start = performance.now();
    await httpGet("node-a", "127.0.0.1", 10256, "/livez", { timeoutMs: patienceMs });
    livezMs = Math.max(livezMs, performance.now() - start);
    await sleep(LIVEZ_EVERY_MS);
  };
  const running = [askLivez, ...loads].map(async (load) => {
    while (!isOver) await load();
  });
  const delays = [];
  try {
    for (const turn of range(changes)) {
      await sleep(500);
      const host = turn % 2 ? "a1" : "a2";
      await change(host);
      delays.push(await timeUntilServed(lab, [host], patienceMs));
    }
  } finally {
    isOver = true;
    await Promise.all(running);
  }
  return { startMs, changeMs: median(delays), livezMs, peakMib: usageOf(lab.agent.pid).peakMib };
}

async function underScrapers(options) {
  await using api = await startApiServer();
  await grow(api, 0, SCRAPED_SERVICES, options);
  await using lab = await startLab(probeOn("a1"), { api, start: false });
  const scrapers = range(SCRAPERS).map(() => () => lab.agent.metrics());
  const change = (host) => api.replace(tcpSlice("probe", [host]));
  return await measureRow(lab, change, options, scrapers);
}

/** `items` is the text of a YAML list, to which the probe is added. */
async function withList(items, options) {
  await using lab = await startLab([], { start: false });
  // Written beforehand, so that an edit is one rename and holds up no client of this process.
  const [list, target] = [(host) => `${lab.directory}/${host}`, `${lab.manifests}/list.yaml`];
  for (const host of ["a1", "a2"]) {
    writeAtomically(
      list(host),
      `apiVersion: v1\nkind: List\nitems:\n${items}${yaml(probeOn(host))}`,
    );
  }
  const change = (host) => {
    Deno.linkSync(list(host), list("next"));
    Deno.renameSync(list("next"), target);
  };
  change("a1");
  return await measureRow(lab, change, { ...options, changes: FILE_EDITS });
}

const yaml = (objects) => dump(JSON.parse(JSON.stringify(objects.flat(Infinity))));

function fillersOf(mib, options) {
  let [items, count] = ["", 0];
  for (; items.length < mib * 2 ** 20; count++) {
    const [service] = fillerService(count, options);
    if (count >= ROUTED_SERVICES) service.spec = { clusterIP: "None", ports: service.spec.ports };
    items += yaml([service, fillerSlice(count, options)]);
  }
  return { items, count };
}

function rivalsOf({ rivals }) {
  return range(rivals).map((n) => {
    const [rival] = fillerService(n, {});
    return yaml([{ ...rival, spec: { ...rival.spec, externalIPs: ["192.0.2.10"] } }]);
  }).join("");
}

export async function measureStrain(options) {
  const rows = [];
  const add = async (name, measure) => {
    console.log(name);
    rows.push({ name, ...await measure() });
  };
  await add(
    `${SCRAPERS} clients scrape \`/metrics\`; ${exactly(SCRAPED_SERVICES)} Services`,
    () => underScrapers(options),
  );
  for (const mib of options.manifestMib) {
    const { items, count } = fillersOf(mib, options);
    await add(
      `A YAML List of ${mib} MiB; ${exactly(count)} Services`,
      () => withList(items, options),
    );
  }
  await add(
    `${exactly(options.rivals)} Services in a YAML List claim one address`,
    () => withList(rivalsOf(options), options),
  );
  return rows;
}
