/** The Deno that is built with, tested and shipped. */
export const DENO_VERSION = "2.9.6";

const V8_FLAGS: readonly string[] = [
  // For mod/async/garbage.ts.
  "--expose-gc",
  // The young generation would grow to many times this during a list, and stay so.
  "--max-semi-space-size=1",
  // It would collect again what mod/agent/memory.ts has just collected, for 100 ms.
  "--no-memory-reducer",
  // The top compiler takes 3 MB, and makes neither a load nor a change measurably faster.
  "--no-turbofan",
];

/** Given to `deno compile` and, in the portable form, to `deno run`. */
export const RUNTIME_FLAGS: readonly string[] = [
  // FFI leaves Deno's permissions nothing to guard: the sandbox is the unit's or the container's.
  "--allow-all",
  // The bundle is whole, so nothing is looked for on disk or fetched.
  "--no-config",
  "--no-lock",
  "--no-check",
  "--no-npm",
  "--no-remote",
  // A compiled binary would load machine state from a file in /tmp, which any user can put there.
  "--no-code-cache",
  `--v8-flags=${V8_FLAGS.join(",")}`,
];

/** What only `deno run` takes. */
export const LAUNCHER_FLAGS: readonly string[] = ["--quiet"];

/**
 * Set by the portable form's launcher. A compiled binary has no launcher, so this may hold only
 * what makes `deno run` behave as that binary does.
 */
export const LAUNCHER_ENVIRONMENT: Readonly<Record<string, string>> = {
  DENO_NO_UPDATE_CHECK: "1",
  DENO_NO_PACKAGE_JSON: "1",
  // No folder can be made here, even by root, so Deno writes no cache.
  DENO_DIR: "/dev/null/deno",
  // On a terminal Deno would say so at each start, and on a stopped one would wait there.
  DENO_LOG: "error,deno::cache=off",
};
