import { sleep, startLab, until } from "../lab/mod.ts";
import { usageOf } from "../lab/usage.ts";
import { fillerSlice, inParallel, tcpService, tcpSlice } from "./cluster.ts";

const WARM_UP_CHANGES = 2;
let fillerVersion = 0;

export function median(values) {
  const sorted = values.toSorted((a, b) => a - b);
  return (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2;
}

/** Milliseconds until a new connection is answered by one of `hosts`. */
export async function timeUntilServed(lab, hosts, patienceMs) {
  const start = performance.now();
  while (true) {
    const who = await lab.connect("a3", "probe", { timeoutMs: 10 });
    const waited = performance.now() - start;
    if (hosts.includes(who)) return waited;
    if (!lab.agent.running) throw new Error("it ended");
    if (waited > patienceMs) throw new Error(`no answer after ${patienceMs / 1000} s`);
    // Asking less often as time passes costs 2% in precision, and leaves the CPU to the proxy.
    if (waited > 20) await sleep(waited / 50);
  }
}

/** The most memory that the proxy and its children hold together while `action` runs. */
async function peakDuring(lab, action) {
  let peak = 0;
  const sample = () => {
    try {
      const { mib, peakMib } = usageOf(lab.agent.pid);
      peak = Math.max(peak, mib, peakMib);
    } catch {
      // The action reports that the proxy has ended.
    }
  };
  const timer = setInterval(sample, 50);
  try {
    await action();
  } finally {
    clearInterval(timer);
  }
  sample();
  return peak;
}

/** Fills `row` figure by figure, in a fresh network, so that a failure keeps what came before. */
export async function measure(api, proxy, row, options) {
  const { patienceMs } = options;
  await using lab = await startLab([tcpService("probe"), tcpSlice("probe", ["a1"])], {
    api,
    start: false,
  });
  const cpuMs = () => usageOf(lab.agent.pid).cpuMs;
  let turn = 0;
  // The endpoints and their number both change.
  async function change() {
    const hosts = turn++ % 2 ? ["a1"] : ["a2", "b1"];
    await api.replace(tcpSlice("probe", hosts));
    return timeUntilServed(lab, hosts, patienceMs);
  }
  async function timeChanges(count) {
    const delays = [];
    while (delays.length < count) {
      delays.push(await change());
      // The proxy finishes whatever it does after the commit.
      await sleep(100 + delays.at(-1) / 2);
    }
    return delays;
  }

  try {
    // The kernel is still freeing the last proxy's rules.
    await sleep(1000);
    await lab.agent.start({ ...proxy, wait: false });
    row.peakMib = await peakDuring(lab, async () => {
      row.coldStartMs = await timeUntilServed(lab, ["a1"], patienceMs);
      await until(() => lab.agent.health(), 200, { withinMs: patienceMs });
      await sleep(2000);
    });
    // Attempts from before the rules would pin their source ports.
    await lab.sh("node-a", "conntrack -F");

    await timeChanges(WARM_UP_CHANGES);
    const beforeChanges = cpuMs();
    const delays = await timeChanges(options.changes);
    row.changeCpuMs = (cpuMs() - beforeChanges) / options.changes;
    [row.changeMs, row.worstChangeMs] = [median(delays), Math.max(...delays)];

    // Work that a change puts off, such as saving state and collecting garbage, is not idle work.
    await sleep(5000);
    const beforeIdle = cpuMs();
    await sleep(options.idleMs);
    row.idleCpuPercent = 100 * (cpuMs() - beforeIdle) / options.idleMs;
    row.steadyMib = usageOf(lab.agent.pid).mib;

    const stormPeak = await peakDuring(lab, async () => {
      const write = (i) => api.replace(fillerSlice(i % row.services, options, ++fillerVersion));
      await inParallel(0, options.storm, write);
      // Slices come in order over one watch, so when this one is served, all are.
      row.catchUpMs = await change();
    });
    row.peakMib = Math.max(row.peakMib, stormPeak);
  } catch (error) {
    row.failure = error.message;
    console.error(`${proxy.name}: ${error.message}\n${lab.agent.log().slice(-2500)}`);
  }
}
