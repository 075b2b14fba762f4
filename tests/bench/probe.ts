/** One Service whose endpoints answer, by which a proxy is timed. */
import { sleep, startLab, until } from "../lab/mod.ts";
import { tcpService, tcpSlice } from "./cluster.ts";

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

/** A fresh network, in which no proxy runs yet. */
export async function startProbe(api, { patienceMs }) {
  const objects = [tcpService("probe"), tcpSlice("probe", ["a1"])];
  const lab = await startLab(objects, { api, start: false });
  // The kernel is still freeing the last proxy's rules.
  await sleep(3000);
  let turn = 0;
  const probe = {
    lab,
    /** Resolves to the time until the first answer. */
    async serving() {
      const ms = await timeUntilServed(lab, ["a1"], patienceMs);
      await until(() => lab.agent.health(), 200, { withinMs: patienceMs });
      await sleep(2000);
      // Attempts from before the rules would pin their source ports.
      await lab.sh("node-a", "conntrack -F");
      return ms;
    },
    /** The endpoints and their number both change. */
    async change() {
      const hosts = turn++ % 2 ? ["a1"] : ["a2", "b1"];
      await api.replace(tcpSlice("probe", hosts));
      return timeUntilServed(lab, hosts, patienceMs);
    },
    /** Slices come in order over one watch, so each change waits behind what `before` writes. */
    async timeChanges(count, before = () => {}) {
      const delays = [];
      while (delays.length < count) {
        await before(delays.length);
        delays.push(await probe.change());
        // The proxy finishes whatever it does after the commit.
        await sleep(100 + delays.at(-1) / 2);
      }
      return delays;
    },
    [Symbol.asyncDispose]: () => lab.close(),
  };
  return probe;
}
