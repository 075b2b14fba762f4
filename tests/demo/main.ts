/** `deno task demo`: the real agent and real packets, in namespaces that vanish afterwards. */
import { styleText } from "node:util";
import { isIsolated, runIsolated } from "../lab/isolation.ts";
import { writeAtomically } from "../lab/shell.ts";
import { LAB_PACKAGES, prepareMachine } from "../lab/tools.ts";

if (!isIsolated()) {
  await prepareMachine("demo", LAB_PACKAGES);
  Deno.exit(await runIsolated(import.meta.url));
}

// The lab opens the C library as it loads, which on another system would hide the advice above.
const { address, startLab, until } = await import("../lab/mod.ts");

const [CLUSTER_IP, NODE_PORT, REQUESTS] = ["10.96.0.80", 30080, 90];
const PODS = ["a1", "a2", "b1"];
const paint = (style, text) =>
  Deno.stdout.isTerminal() && !Deno.noColor ? styleText(style, text) : text;
const step = (text) => console.log(`\n${paint("bold", text)}`);

async function showSpread(from, ip, port, serving) {
  const tally = await lab.tally(from, ip, { port, count: REQUESTS });
  for (const pod of PODS) {
    const count = tally[pod] ?? 0;
    const bar = paint("green", "█".repeat(Math.ceil(count / 2)));
    console.log(`  pod ${pod}  ${address(pod)}  ${String(count).padStart(3)} ${bar}`.trimEnd());
  }
  if (String(Object.keys(tally).sort()) === String(serving)) return;
  throw new Error(
    `Expected answers from ${serving}, got ${JSON.stringify(tally)}\n${lab.agent.log()}`,
  );
}

step("Two nodes, their pods and an outside client, in private network namespaces");
console.log(`
  outside client ──┬── node-a, running edgeproxy ── pods a1, a2, a3
                   └── node-b ───────────────────── pod b1`);
await using lab = await startLab([], { start: false });
const manifest = Deno.readTextFileSync(new URL("manifests/web.yaml", import.meta.url));
const publish = (text) => writeAtomically(`${lab.manifests}/web.yaml`, text);
publish(manifest);
await lab.agent.start();
console.log('\n  edgeproxy serves the Service "web" from a copy of tests/demo/manifests.');

step(`Pod a3 sends ${REQUESTS} requests to the cluster IP, ${CLUSTER_IP}:80`);
await showSpread("a3", CLUSTER_IP, 80, PODS);

step(`The outside client sends ${REQUESTS} to the NodePort, ${address("node-a")}:${NODE_PORT}`);
await showSpread("ext", address("node-a"), NODE_PORT, PODS);

step(`Pod a2 is removed from the manifest, and pod a3 sends ${REQUESTS} more`);
publish(manifest.split("\n").filter((line) => !line.includes(address("a2"))).join("\n"));
await until(() => lab.reached("a3", CLUSTER_IP, { count: REQUESTS }), ["a1", "b1"]);
await showSpread("a3", CLUSTER_IP, 80, ["a1", "b1"]);

step("Someone runs `nft flush ruleset` on node-a, and edgeproxy repairs its rules");
await lab.sh("node-a", "nft flush ruleset");
await until(() => lab.connect("a3", CLUSTER_IP, { timeoutMs: 20 }), (who) => PODS.includes(who));
await showSpread("a3", CLUSTER_IP, 80, ["a1", "b1"]);

console.log("\nDone. The namespaces end with this program; your network was not touched.");
