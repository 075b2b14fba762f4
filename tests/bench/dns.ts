/** The DNS fallback beside CoreDNS, and what it costs to know the headless Services. */
import { startCoreDns } from "../dns/coredns.ts";
import { dig, dnsIp, dnsService, headless, ZONE } from "../dns/harness.ts";
import { enter, must, sleep, startApiServer, until } from "../lab/mod.ts";
import { signal, spawnLogged } from "../lab/shell.ts";
import { usageOf } from "../lab/usage.ts";
import { pod } from "../site/shop.ts";
import { API_FLAGS, grow, inParallel, nth } from "./cluster.ts";
import { countUplink } from "./idle.ts";
import { median, startProbe } from "./probe.ts";

/** The server has the first core to itself, apart from the idle API server. */
const [ON_SERVER_CORE, ON_CLIENT_CORE] = [0, 1].map((core) => ["taskset", "-c", String(core)]);
const [SECONDS, STEADY_RATE] = [10, 5000];
/** The fallback limits each address's rate, so the load comes from two pods. */
const CLIENTS = ["a1", "a3"];
const [HEADLESS, MEMBERS, ROLLS] = [1000, 3, 20];

/** As a pod's search list makes them: half of the names exist, and half do not. */
function writeQuestions(path, services) {
  const lines = Array.from(
    { length: services },
    (_, n) => `fill-${n}.default.${ZONE} A\nfill-${n}.${ZONE} A\n`,
  );
  Deno.writeTextFileSync(path, lines.join(""));
}

function dnsperf(lab, from, ...flags) {
  const questions = ["-d", `${lab.directory}/questions`];
  return [
    ...enter(from),
    ...ON_CLIENT_CORE,
    "dnsperf",
    "-s",
    dnsIp(),
    ...questions,
    ...flags.map(String),
  ];
}

async function load(lab, ...flags) {
  const outputs = await Promise.all(
    CLIENTS.map((from) => must(dnsperf(lab, from, "-l", SECONDS, "-t", 1, ...flags))),
  );
  const all = (pattern) => outputs.map((each) => Number(each.match(pattern)[1]));
  const sum = (pattern) => all(pattern).reduce((a, b) => a + b);
  if (outputs.some((each) => !/codes: +NOERROR \d+ \(\S+\), NXDOMAIN \d+ \(\S+\)\n/.test(each))) {
    throw new Error(`Wrong answers:\n${outputs.join("\n")}`);
  }
  return {
    answered: sum(/Queries completed: +(\d+)/),
    meanMs: sum(/Average Latency \(s\): +([\d.]+)/) / CLIENTS.length * 1000,
    worstMs: Math.max(...all(/Average Latency .* max ([\d.]+)/)) * 1000,
  };
}

async function measureServer(lab, name, pid) {
  const { answered } = await load(lab, "-q", 50, "-Q", 14_500);
  const before = usageOf(pid).cpuMs;
  const steady = await load(lab, "-Q", STEADY_RATE / CLIENTS.length);
  const { cpuMs, mib } = usageOf(pid);
  const cpuMicros = (cpuMs - before) / steady.answered * 1000;
  return { name, ...steady, perSecond: answered / SECONDS, cpuMicros, mib };
}

async function measureServers(options) {
  await using api = await startApiServer({ flags: API_FLAGS });
  await grow(api, 0, options.names, options);
  await using probe = await startProbe(api, options);
  const { lab } = probe;
  writeQuestions(`${lab.directory}/questions`, options.names);
  await lab.apply(dnsService([]));
  await lab.agent.start({ wrapper: ON_SERVER_CORE, wait: false });
  await probe.serving();
  await sleep(5000);
  const changeMs = median(await probe.timeChanges(options.changes));
  const ours = { ...await measureServer(lab, "edgeproxy", lab.agent.pid), changeMs };

  const floods = CLIENTS.map((from) =>
    spawnLogged(dnsperf(lab, from, "-l", 600, "-q", 20_000, "-t", 1), `${lab.directory}/flood.log`)
  );
  await sleep(2000);
  ours.floodedChangeMs = median(await probe.timeChanges(options.changes));
  for (const each of floods) signal(each, "SIGKILL");
  await Promise.all(floods.map(({ status }) => status));

  // kubeadm's Corefile has these plugins too.
  const plugins = ["cache 30", "loadbalance"];
  await using coreDns = await startCoreDns(lab, "a2", { wrapper: ON_SERVER_CORE, plugins });
  await lab.apply(dnsService(["a2"]));
  await until(() => lab.agent.metric("edgeproxy_dns_fallback_active"), 0);
  await until(() => dig(`fill-${options.names - 1}.${ZONE}`), /^10\./);
  await sleep(5000);
  const version = (await must(["coredns", "-version"])).split("\n")[0].replace("-", " ");
  return [ours, await measureServer(lab, version, coreDns.pid)];
}

/** A StatefulSet's Service. In each `version`, its first member has another address. */
function statefulSet(n, version = 0) {
  const members = Array.from({ length: MEMBERS }, (_, i) => {
    const [name, host] = [`set-${n}-${i}`, nth(i ? 200 : 200 + version, n * MEMBERS + i + 1)];
    return pod(name, host, { hostname: name, nodeName: "node-b" });
  });
  return headless(`set-${n}`, members);
}

async function measureHeadless(options) {
  await using api = await startApiServer();
  await grow(api, 0, 100, options);
  await inParallel(0, HEADLESS, (n) => api.apply(statefulSet(n)));
  const rows = [];
  for (const flags of [[], ["--dns-fallback=false"]]) {
    await using probe = await startProbe(api, options);
    const { agent } = probe.lab;
    const bytes = await countUplink(probe.lab);
    await agent.start({ flags });
    await sleep(10_000);
    const atStart = await bytes();
    const { anonymousMib } = usageOf(agent.pid);
    const stateKb = Deno.statSync(`${agent.stateDirectory}/state`).size / 1000;
    for (let i = 0; i < ROLLS; i++) {
      await api.apply(statefulSet(i, 1 + rows.length)[1]);
      await sleep(100);
    }
    const changeKb = (await bytes() - atStart) / ROLLS / 1000;
    const name = ["edgeproxy", ...flags.map((each) => `\`${each}\``)].join(" ");
    rows.push({ name, anonymousMib, startKb: atStart / 1000, changeKb, stateKb });
  }
  return { services: HEADLESS, members: MEMBERS, rows };
}

export async function measureDns(options) {
  const servers = await measureServers(options);
  return { services: options.names, servers, headless: await measureHeadless(options) };
}
