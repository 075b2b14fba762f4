import { inspect, isDeepStrictEqual } from "node:util";

export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** Blocks this whole thread, as a long computation does. */
export const stall = (ms) => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms);

/**
 * Waits for `check()` to give `want`: a value, a RegExp or a predicate. With no `want`, anything
 * truthy will do. A check that throws is tried again. Resolves to the value that passed.
 */
export async function until(check, want = Boolean, { what, withinMs = 20_000, everyMs = 25 } = {}) {
  const passes = typeof want === "function"
    ? want
    : want instanceof RegExp
    ? (got) => want.test(got)
    : (got) => isDeepStrictEqual(got, want);
  const deadline = performance.now() + withinMs;
  while (true) {
    let got;
    try {
      got = await check();
      if (passes(got)) return got;
    } catch (error) {
      got = error;
    }
    if (performance.now() > deadline) {
      const wanted = typeof want === "function" && want !== Boolean ? want : inspect(want);
      throw new Error(
        `${what ?? check}: wanted ${wanted}, got ${inspect(got)} after ${withinMs / 1000} s`,
      );
    }
    await sleep(everyMs);
  }
}
