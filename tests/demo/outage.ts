/** The demo's story: a dead node, a cut uplink, a dead pod, a power failure and the reconnection. */
import { styleText } from "node:util";
import { connectByName, dnsService, replyTo, serveDns } from "../dns/harness.ts";
import { address, clusterIp, node, service, sleep, startLab, until } from "../lab/mod.ts";
import { isConnected, listenAs, peersOf, pod, Runtime, unplugged, UNREADY } from "../site/shop.ts";
import { anotherBoot } from "../state/reboot.ts";
import { ControlPlane } from "./control_plane.ts";

const REQUESTS = 90;
const TILLS = ["till-1", "till-2", "till-3"];
const paint = (style, text) =>
  Deno.stdout.isTerminal() && !Deno.noColor ? styleText(style, text) : text;
const step = (text) => console.log(`\n${paint("bold", text)}`);

export async function showOutage() {
  step("A shop with no edgeproxy settings, in private network namespaces");
  console.log(`
  control plane ╌╌ uplink ╌╌┬── node-a, edgeproxy ── till-1, till-2, a client
  and its DNS               └── node-b, edgeproxy ── till-3, a database

  The agents and packets are real. The control plane, its DNS and the container
  runtime are stand-ins. After each step the client looks up
  till.default.svc.cluster.local and connects to it, ${REQUESTS} times.`);

  await using lab = await startLab([], { start: false });
  const cluster = new ControlPlane();
  let hasUplink = true;
  using _dns = serveDns("ext", {
    state: (query) =>
      hasUplink && replyTo(query, 0, [{ ...query.questions[0], data: clusterIp("till") }]),
  });
  const runtimes = { a: new Runtime(), b: new Runtime() };
  const hosts = {};
  const agents = [lab.agent, lab.peer];

  async function startPods(places) {
    for (const [name, host] of Object.entries(places)) {
      runtimes[host[0]].start(name, hosts[name] = host);
      await listenAs(lab, name, host);
    }
  }
  function publish(places, conditions) {
    for (const [app, pods] of [["till", TILLS], ["database", ["database"]]]) {
      const endpoints = pods.map((name) => pod(name, places[name], conditions));
      cluster.put(service(app, { endpoints, families: [4] }));
    }
  }
  async function startAgents(boot = []) {
    for (const [i, { inUsualPlace }] of Object.values(runtimes).entries()) {
      const args = agents[i].args.slice(0, agents[i].args.indexOf("--manifests"));
      const flags = [`--master=${cluster.url}`];
      // The lab would turn the probes off, as it does wherever it writes manifests.
      const config = { edgeproxy: { offlineProbes: undefined } };
      await agents[i].start({ args, config, flags, wrapper: [...boot, ...inUsualPlace] });
    }
  }
  async function showSpread(serving) {
    const spread = async () => {
      const tally = {};
      for (let i = 0; i < REQUESTS && !tally.timeout && !tally.unresolved; i++) {
        const who = await connectByName(lab, "a3", "till", { timeoutMs: 200 });
        tally[who] = (tally[who] ?? 0) + 1;
      }
      return tally;
    };
    const isRight = (tally) => String(Object.keys(tally).sort()) === String(serving);
    const tally = await until(spread, isRight, {
      what: `Answers from ${serving}`,
      withinMs: 40_000,
    });
    for (const name of [...TILLS, "database"]) {
      const count = tally[name] ?? 0;
      const bar = paint("green", "█".repeat(Math.ceil(count / 2)));
      console.log(
        `  ${name.padEnd(11)} ${address(hosts[name])} ${String(count).padStart(3)} ${bar}`
          .trimEnd(),
      );
    }
    const isFallback = await lab.agent.metric("edgeproxy_dns_fallback_active");
    console.log(`  The name is answered by ${isFallback ? "edgeproxy" : "the cluster's DNS"}`);
  }

  const before = { "till-1": "a1", "till-2": "a2", "till-3": "b1", database: "b2" };
  await startPods(before);
  cluster.put(node("node-a"), node("node-b"), dnsService([{ host: "ext", nodeName: undefined }]));
  publish(before);
  cluster.connect();
  await startAgents();
  step("All is well, and the agents find each other");
  await until(() => peersOf(lab.agent), ["node-b"]);
  await showSpread(TILLS);
  // Wait for the state to be saved, and for each pod to answer its first probe.
  await sleep(3000);

  step("node-b's plug is pulled, and the cluster has yet to notice");
  {
    await using _off = await unplugged(lab, "node-b");
    const pulled = performance.now();
    await until(() => lab.agent.log(), /node-b is down/);
    console.log(
      `  node-a takes its pods out after ${((performance.now() - pulled) / 1000).toFixed(1)} s`,
    );
    await showSpread(["till-1", "till-2"]);
  }

  step("node-b is plugged in again");
  await until(() => lab.agent.log(), /node-b is up/);
  await showSpread(TILLS);

  step("The uplink is cut, and till-2 dies: the probes withdraw it");
  cluster.cut();
  hasUplink = false;
  await isConnected(lab.agent, false);
  lab.stopEchoes("a2");
  await showSpread(["till-1", "till-3"]);

  step("The power fails, and the pods come back at each other's addresses");
  for (const host of ["node-a", "node-b"]) await lab.reboot(host);
  for (const runtime of Object.values(runtimes)) runtime.losePower();
  const after = { "till-1": "a2", "till-2": "a1", "till-3": "b2", database: "b1" };
  await startPods(after);
  await startAgents(anotherBoot(lab));
  await showSpread(TILLS);

  step("The uplink returns, and the cluster says that all of them are dead");
  publish(before, UNREADY);
  cluster.connect();
  hasUplink = true;
  await isConnected(lab.agent, true);
  await until(() => lab.agent.metric("edgeproxy_dns_fallback_active"), 0);
  await showSpread(TILLS);
  const { stdout } = await lab.agent.run(["services", "till"]);
  console.log(`\n$ edgeproxy services till\n${stdout.slice(stdout.indexOf("SERVICE")).trimEnd()}`);

  step("The kubelets report, and the cluster is believed again");
  publish(after);
  await until(async () => (await lab.agent.run(["status"])).code, 0);
  await showSpread(TILLS);
  console.log("\nDone. The namespaces end with this program; your network was not touched.");
}
