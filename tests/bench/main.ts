/** `deno task bench`: edgeproxy and the real kube-proxy, one after the other on one real cluster. */
import { isIsolated, runIsolated } from "../lab/isolation.ts";
import { ROOT, run } from "../lab/shell.ts";
import {
  fail,
  installFromConda,
  installKubernetes,
  prepareMachine,
  TEST_PACKAGES,
} from "../lab/tools.ts";
import { parseOptions } from "./options.ts";

const options = parseOptions(Deno.args);

if (!isIsolated()) {
  const hasDns = options.parts.includes("dns");
  await prepareMachine("bench", { ...TEST_PACKAGES, ...hasDns && { dnsperf: "dnsperf" } });
  const advice = await installKubernetes() ?? await installFromConda(hasDns ? ["coredns"] : []);
  if (advice) fail(advice);
  if (!Deno.env.get("EDGEPROXY_BIN")) {
    console.log("Building edgeproxy");
    const built = await run([Deno.execPath(), "task", "build"], { cwd: ROOT, timeoutMs: 900_000 });
    if (built.code !== 0) fail(built.output);
    Deno.env.set("EDGEPROXY_BIN", `${ROOT}/dist/edgeproxy`);
  }
  Deno.exit(await runIsolated(import.meta.url, Deno.args));
}

// The lab opens the C library as it loads, which on another system would hide the advice above.
const { benchmark } = await import("./benchmark.ts");
const rows = await benchmark(options);
Deno.exit(rows.some(({ failure }) => failure) ? 1 : 0);
