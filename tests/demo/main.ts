/** `deno task demo`: real agents and real packets, in namespaces that vanish afterwards. */
import { isIsolated, runIsolated } from "../lab/isolation.ts";
import { LAB_PACKAGES, prepareMachine } from "../lab/tools.ts";

if (!isIsolated()) {
  await prepareMachine("demo", { ...LAB_PACKAGES, conntrack: "conntrack" });
  Deno.exit(await runIsolated(import.meta.url));
}

// The lab opens the C library as it loads, which on another system would hide the advice above.
await (await import("./outage.ts")).showOutage();
Deno.exit(0);
