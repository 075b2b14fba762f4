/** Measures the memory and descriptors that an agent keeps once its work is done. */
import { sourceCommand } from "../lab/agent.ts";
import { until } from "../lab/mod.ts";
import { descriptorsOf, usageOf } from "../lab/usage.ts";

/**
 * V8's own code and bookkeeping would grow for minutes, and hide a small leak. Not
 * --single-threaded: no finalizer runs then, and each `fetch` leaks.
 */
const STEADY_V8 = [
  "--no-maglev",
  "--no-sparkplug",
  "--no-flush-bytecode",
  "--no-lazy-feedback-allocation",
];
/** What waits in a thread's cache of freed blocks counts as in use. */
const NO_MALLOC_CACHE = "GLIBC_TUNABLES=glibc.malloc.tcache_count=0";
const READING_EVERY_MS = 150;
const STILL_BYTES = 2048;

/** The agent from source, with weigh.ts and any other `modules` preloaded. */
export function weighedCommand(...modules) {
  const preloads = [`${import.meta.dirname}/weigh.ts`, ...modules];
  const command = sourceCommand(...preloads.map((path) => `--preload=${path}`))
    .map((word) => word.startsWith("--v8-flags=") ? [word, ...STEADY_V8].join(",") : word);
  return ["env", NO_MALLOC_CACHE, ...command];
}

async function heapsOf(agent) {
  const logged = agent.log().length;
  agent.signal("SIGUSR2");
  const [, weights] = await until(() => agent.log().slice(logged).match(/^weighed (.*})$/m));
  return JSON.parse(weights);
}

/** Waits for the readings to stand still. `heaps` needs an agent of `weighedCommand`. */
export async function weighAtRest(agent, { heaps }) {
  const readings = [];
  const spread = (field) => {
    const latest = readings.slice(-3).map((reading) => reading[field] ?? 0);
    return Math.max(...latest) - Math.min(...latest);
  };
  await until(
    async () => {
      readings.push({
        ...heaps && await heapsOf(agent),
        descriptors: descriptorsOf(agent.pid).length,
        residentMib: Math.round(usageOf(agent.pid).mib),
      });
      return readings.length >= 3 && spread("descriptors") === 0 &&
        spread("jsHeapBytes") < STILL_BYTES;
    },
    true,
    { what: "The agent at rest", everyMs: READING_EVERY_MS, withinMs: 60_000 },
  );
  const least = (field) => [field, Math.min(...readings.map((reading) => reading[field]))];
  return Object.fromEntries(Object.keys(readings[0]).map(least));
}
