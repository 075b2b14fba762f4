import { sleep } from "../lab/mod.ts";
import { usageOf } from "../lab/usage.ts";
import { fillerSlice, inParallel } from "./cluster.ts";
import { kernelMib, peakDuring } from "./memory.ts";
import { median, startProbe } from "./probe.ts";

const WARM_UP_CHANGES = 2;
/** For the work that a change puts off, such as saving state and collecting garbage. */
const SETTLING_MS = 10_000;
let fillerVersion = 0;

/** Fills `row` figure by figure, in a fresh network, so that a failure keeps what came before. */
export async function measure(api, proxy, row, options) {
  await using probe = await startProbe(api, options);
  const { lab } = probe;
  const cpuMs = () => usageOf(lab.agent.pid).cpuMs;
  try {
    const kernelBefore = kernelMib();
    await lab.agent.start({ ...proxy, wait: false });
    const start = await peakDuring(lab, async () => row.coldStartMs = await probe.serving());

    await probe.timeChanges(WARM_UP_CHANGES);
    const beforeChanges = cpuMs();
    const delays = await probe.timeChanges(options.changes);
    row.changeCpuMs = (cpuMs() - beforeChanges) / options.changes;
    [row.changeMs, row.worstChangeMs] = [median(delays), Math.max(...delays)];

    await sleep(SETTLING_MS);
    const { mib, anonymousMib, majorFaults } = usageOf(lab.agent.pid);
    Object.assign(row, { steadyMib: mib, anonymousMib, majorFaults });
    row.kernelMib = Math.max(0, kernelMib() - kernelBefore);

    const storm = await peakDuring(lab, async () => {
      const write = (i) => api.replace(fillerSlice(i % row.services, options, ++fillerVersion));
      await inParallel(0, options.storm, write);
      // Slices come in order over one watch, so when this one is served, all are.
      row.catchUpMs = await probe.change();
    });
    row.peakMib = Math.max(start.everMib, storm.everMib);
  } catch (error) {
    row.failure = error.message;
    console.error(`${proxy.name}: ${error.message}\n${lab.agent.log().slice(-2500)}`);
  }
}
