/**
 * Preloaded into the agent. Resident memory swings by tens of MiB with the collector's moods, so on
 * SIGUSR2 this logs what is really in use after a collection: V8's heap and the C heap.
 */
const { symbols: libc } = Deno.dlopen("libc.so.6", {
  mallinfo2: { parameters: [], result: { struct: Array(10).fill("usize") } },
});
const [MAPPED, ALLOCATED] = [4, 7];

Deno.addSignalListener("SIGUSR2", () => {
  globalThis.gc();
  const info = new BigUint64Array(libc.mallinfo2().buffer);
  const cHeap = Number(info[MAPPED] + info[ALLOCATED]);
  console.error(`weighed ${JSON.stringify({ heap: Deno.memoryUsage().heapUsed, cHeap })}`);
});
