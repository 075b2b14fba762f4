/**
 * Preloaded into the agent. Resident memory swings by tens of MiB with the collector's moods, so on
 * SIGUSR2 this logs what is really in use after a collection: V8's heap and the C heap.
 */
import { TIMING } from "../../mod/kube/timing.ts";

// Events would wait their turn for minutes, and a queue on its way to its limit looks like a leak.
TIMING.eventMs = 0;

const { symbols: libc } = Deno.dlopen("libc.so.6", {
  mallinfo2: { parameters: [], result: { struct: Array(10).fill("usize") } },
});
const [MAPPED, ALLOCATED] = [4, 7];

Deno.addSignalListener("SIGUSR2", () => {
  globalThis.gc({ type: "major", flavor: "last-resort" });
  const info = new BigUint64Array(libc.mallinfo2().buffer);
  const cHeapBytes = Number(info[MAPPED] + info[ALLOCATED]);
  const jsHeapBytes = Deno.memoryUsage().heapUsed;
  console.error(`weighed ${JSON.stringify({ jsHeapBytes, cHeapBytes })}`);
});
