import { styleText } from "node:util";
import { address, service, sleep, startLab, until } from "../lab/mod.ts";
import { anotherBoot } from "../saved/reboot.ts";
import { isConnected, listenAs, ON_SITE, pod, Runtime, shops, UNREADY } from "../site/shop.ts";
import { ControlPlane } from "./control_plane.ts";

const REQUESTS = 90;
const TILLS = ["till-1", "till-2", "till-3"];
const paint = (style, text) =>
  Deno.stdout.isTerminal() && !Deno.noColor ? styleText(style, text) : text;
const step = (text) => console.log(`\n${paint("bold", text)}`);

export async function showOutage() {
  step("One shop of many, in private network namespaces");
  console.log(`
  control plane ╌╌ uplink ╌╌┬── node-a, edgeproxy ── till-1, till-2, a client
  another shop's till ╌╌╌╌╌╌┴── node-b, edgeproxy ── till-3

  The agents and packets are real. The control plane and the container runtime
  are stand-ins. After each step the client sends ${REQUESTS} requests to the Service.`);

  await using lab = await startLab([], { start: false });
  const cluster = new ControlPlane();
  const runtimes = { a: new Runtime(), b: new Runtime() };
  const hosts = { "other shop": "ext" };
  const agents = [lab.agent, lab.neighbour];

  async function startPods(places) {
    for (const [name, host] of Object.entries(places)) {
      runtimes[host[0]].start(name, hosts[name] = host);
      await listenAs(lab, name, host);
    }
  }
  function publish(places, conditions) {
    const tills = Object.entries(places).map(([name, host]) => pod(name, host, conditions));
    const endpoints = [...tills, { host: "ext", nodeName: "far" }];
    cluster.put(service("till", { endpoints, families: [4], trafficDistribution: "PreferClose" }));
  }
  async function startAgents(wrapper) {
    for (const [i, { flag }] of Object.values(runtimes).entries()) {
      const flags = [`--master=${cluster.url}`, ON_SITE, flag, "--offline-probes"];
      const args = agents[i].args.slice(0, agents[i].args.indexOf("--manifests"));
      await agents[i].start({ args, flags, wrapper });
    }
  }
  async function showSpread(serving) {
    const spread = () => lab.tally("a3", "till", { count: REQUESTS, timeoutMs: 200 });
    const isRight = (tally) => String(Object.keys(tally).sort()) === String(serving);
    const tally = await until(spread, isRight, {
      what: `Answers from ${serving}`,
      withinMs: 40_000,
    });
    for (const name of [...TILLS, "other shop"]) {
      const count = tally[name] ?? 0;
      const bar = paint("green", "█".repeat(Math.ceil(count / 2)));
      console.log(
        `  ${name.padEnd(11)} ${address(hosts[name])} ${String(count).padStart(3)} ${bar}`
          .trimEnd(),
      );
    }
  }

  const before = { "till-1": "a1", "till-2": "a2", "till-3": "b1" };
  await listenAs(lab, "other shop", "ext");
  await startPods(before);
  cluster.put(shops("1", "1"));
  publish(before);
  cluster.connect();
  await startAgents();
  step("All is well, and the Service prefers the site");
  await showSpread(TILLS);
  // For the state to be saved, and each pod to answer its first probe.
  await sleep(3000);

  step("The uplink is cut, and till-2 dies: the probes withdraw it");
  cluster.cut();
  await isConnected(lab.agent, false);
  lab.stopEchoes("a2");
  await showSpread(["till-1", "till-3"]);

  step("The power fails, and the pods come back at each other's addresses");
  for (const host of ["node-a", "node-b"]) await lab.reboot(host);
  for (const runtime of Object.values(runtimes)) runtime.losePower();
  lab.stopEchoes("b1");
  const after = { "till-1": "a2", "till-2": "a1", "till-3": "b2" };
  await startPods(after);
  await startAgents(anotherBoot(lab));
  await showSpread(TILLS);

  step("The uplink returns, and the cluster says that all three are dead");
  publish(before, UNREADY);
  cluster.connect();
  await isConnected(lab.agent, true);
  await showSpread(TILLS);
  const { stdout } = await lab.agent.run(["services", "till"]);
  console.log(`\n$ edgeproxy services till\n${stdout.slice(stdout.indexOf("SERVICE")).trimEnd()}`);

  step("The kubelets report, and the cluster is believed again");
  publish(after);
  await until(async () => (await lab.agent.run(["status"])).code, 0);
  await showSpread(TILLS);
  console.log("\nDone. The namespaces end with this program; your network was not touched.");
}
