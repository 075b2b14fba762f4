import { Agent } from "./agent.ts";
import { Flow, freshPort, httpGet } from "./client.ts";
import { serveEcho } from "./echo.ts";
import { clusterIp, keyOf, node, service, serviceCidr } from "./objects.ts";
import { probeSctp } from "./sctp.ts";
import { must, run, writeAtomically } from "./shell.ts";
import { familyOf } from "./socket.ts";
import {
  address,
  ALL_HOSTS,
  buildNetwork,
  enter,
  FAMILIES,
  HOSTS,
  ipBatch,
  nodeOf,
} from "./topology.ts";
import { traceFate } from "./trace.ts";
import { sleep, until } from "./until.ts";

const ECHO_PORTS = [8080, 8081];
const SERVICE_NAME_LABEL = "kubernetes.io/service-name";

/** A target is an address, `{ 4: address, 6: address }`, a host's name or a Service's name. */
function resolve(target, { family = 4 } = {}) {
  if (typeof target === "object") return target[family];
  if (/[.:]/.test(target)) return target;
  return ALL_HOSTS.includes(target) ? address(target, family) : clusterIp(target, family);
}

class Lab {
  directory = Deno.makeTempDirSync({ prefix: "lab-" });
  /** A folder, in which the lab keeps `objects.json`. */
  manifests = `${this.directory}/manifests`;
  #objects = new Map();
  #echoes = new Map();
  #source;
  #agents = new Map();
  #hosts = HOSTS;
  #removeNetwork;
  #markerPort = 1000;
  #isRemoving = false;

  constructor(api) {
    this.api = api;
    Deno.chmodSync(this.directory, 0o755);
    Deno.mkdirSync(this.manifests);
    this.#source = api ? { kubeconfig: api.kubeconfig } : { manifests: this.manifests };
    this.agent = this.agentOn("node-a");
    this.agent.writeConfig();
  }

  async build(options) {
    if (options.hasThirdNode) this.#hosts = ALL_HOSTS;
    this.#removeNetwork = await buildNetwork(this.#hosts, options);
    for (const host of this.#hosts) this.startEchoes(host);
    // A link carries IPv6 only once the kernel has seen it come up, which takes a moment.
    await Promise.all(
      this.#hosts.map((host) =>
        until(
          () => this.connect(host, "node-a", { family: 6, port: 8080, timeoutMs: 50 }),
          "node-a",
        )
      ),
    );
  }

  /** All agents have the same source. Only node-a's is started with the lab. */
  agentOn(node) {
    const directory = node === "node-a" ? this.directory : `${this.directory}/${node}`;
    if (!this.#agents.has(node)) this.#agents.set(node, new Agent(node, directory, this.#source));
    return this.#agents.get(node);
  }

  get peer() {
    return this.agentOn("node-b");
  }

  /** Creates or replaces objects. The agent follows a little later: see `settle`. */
  async apply(...objects) {
    const flat = objects.flat(Infinity);
    for (const object of flat) this.#objects.set(keyOf(object), object);
    await (this.api ? this.api.apply(flat) : this.#writeManifests());
  }

  /** Removes objects. A name stands for that Service and its slices. */
  async remove(...objects) {
    const named = (name) =>
      this.objects.filter(({ kind, metadata }) =>
        name === (kind === "Service" ? metadata.name : metadata.labels?.[SERVICE_NAME_LABEL])
      );
    const flat = objects.flat(Infinity).flatMap((each) => each.kind ? each : named(each));
    for (const object of flat) this.#objects.delete(keyOf(object));
    this.#isRemoving = !this.api;
    await (this.api ? this.api.remove(flat) : this.#writeManifests());
  }

  get objects() {
    return [...this.#objects.values()];
  }

  #writeManifests() {
    const list = { apiVersion: "v1", kind: "List", items: this.objects };
    writeAtomically(`${this.manifests}/objects.json`, JSON.stringify(list, null, 1));
  }

  /** Applies objects, then waits until the kernel has every change so far, by a marker Service. */
  async settle(...objects) {
    const port = ++this.#markerPort;
    const ports = [{ name: `p${port}`, protocol: "TCP", port, targetPort: 8080 }];
    const markerAnswers = (want) =>
      until(() => this.connect("node-a", "lab-marker", { port, timeoutMs: 20 }), want, {
        what: "The last change",
        withinMs: 40_000,
        everyMs: 10,
      }).catch((error) => {
        throw new Error(`${error.message}\n${this.agent.log()}`);
      });
    await this.apply(objects, service("lab-marker", { ports, endpoints: ["a1"], families: [4] }));
    await markerAnswers("a1");
    if (!this.#isRemoving) return;
    // What vanishes from manifests is kept for a moment, so it has gone when a later removal has.
    await this.remove("lab-marker");
    await markerAnswers((who) => who !== "a1");
    this.#isRemoving = false;
  }

  /** A long-lived TCP connection or UDP flow. Options are as for `probe`. */
  open(from, target, options) {
    return new Flow(from, resolve(target, options), options);
  }

  /**
   * One connection: `{ who, address, port, source, sourcePort }`, as the server saw it. Options:
   * `family`, `port`, `protocol` ("tcp", "udp", "sctp"), `source`, `sourcePort`, `mark`, `timeoutMs`.
   */
  async probe(from, target, options = {}) {
    if (options.protocol === "sctp") return probeSctp(from, resolve(target, options), options);
    using flow = this.open(from, target, options);
    return await flow.ask();
  }

  /** The name of the host that answered, or "refused", "timeout" or "unreachable". */
  async connect(from, target, options) {
    return (await this.probe(from, target, options)).who;
  }

  /**
   * What node-a did with a connection's first packet: "dropped" or "refused" by edgeproxy's rules,
   * either of those "by table NAME", "delivered" to the node or "sent on". After `withinMs` it is
   * "lost" in the node, or "unseen" by it. Other options are as for `probe`, less `sourcePort`.
   */
  fate(from, target, { withinMs = 10_000, ...options } = {}) {
    if (options.sourcePort) throw new Error("A traced packet needs a source port of its own");
    const flow = { protocol: "tcp", port: 80, ...options, sourcePort: freshPort(), timeoutMs: 1 };
    return traceFate("node-a", flow, () => this.probe(from, target, flow), withinMs);
  }

  /** How many of `count` connections each host answered. */
  async tally(from, target, { count = 40, ...options } = {}) {
    const tally = {};
    // Each timeout takes long, and three prove as much as forty.
    for (let i = 0; i < count && !(tally.timeout >= 3); i++) {
      const who = await this.connect(from, target, options);
      tally[who] = (tally[who] ?? 0) + 1;
    }
    return tally;
  }

  /** The sorted names in a `tally`. */
  async reached(from, target, options) {
    return Object.keys(await this.tally(from, target, options)).sort();
  }

  /** Runs `action` under a stream of new connections and one that stays open. None may fail. */
  async unbroken(from, target, action, { everyMs = 5, ...given } = {}) {
    // Under a second, so that a lost SYN is not hidden by its retransmission.
    const options = { timeoutMs: 700, ...given };
    using kept = this.open(from, target, options);
    const outcomes = [];
    const round = async () =>
      outcomes.push(await this.connect(from, target, options), await kept.who());
    await round();
    let done = false;
    const traffic = (async () => {
      while (!done) await sleep(everyMs).then(round);
    })();
    let result;
    try {
      result = await action();
    } finally {
      done = true;
      await traffic;
    }
    await round();
    const failed = outcomes.filter((who) => !this.#hosts.includes(who));
    if (failed.length === 0) return result;
    throw new Error(
      `${failed.length} of ${outcomes.length} requests from ${from} to ${target} failed: ` +
        [...new Set(failed)].join(", "),
    );
  }

  /** As `unbroken`, on each of `paths` at once. A path is `[from, target, options]`. */
  unbrokenOnAll(paths, action, common) {
    return paths.reduce(
      (inner, [from, target, options]) => () =>
        this.unbroken(from, target, inner, { ...options, ...common }),
      action,
    )();
  }

  get(from, target, port, path, options) {
    return httpGet(from, resolve(target, options), port, path, options);
  }

  /** The output of a shell command that must succeed, in a host's network. */
  sh(host, script, options) {
    return must([...enter(host), "sh", "-ec", script], options);
  }

  /** `{ code, stdout, stderr, output }` of a shell command that may fail. */
  trySh(host, script, options) {
    return run([...enter(host), "sh", "-ec", script], options);
  }

  /** One more echo server, for TCP and UDP. */
  listen(host, ip, port, who = host) {
    const echo = serveEcho(host, ip, port, who);
    this.#echoes.set(host, (this.#echoes.get(host) ?? new Set()).add(echo));
    return echo;
  }

  startEchoes(host) {
    for (const family of FAMILIES) {
      for (const port of ECHO_PORTS) this.listen(host, address(host, family), port);
    }
  }

  /** As if the host's server had died: it refuses connections. */
  stopEchoes(host) {
    for (const echo of this.#echoes.get(host) ?? []) echo.close();
    this.#echoes.delete(host);
  }

  /** Gives a host more addresses, or whole ranges, to which node-a has routes. */
  async addAddresses(host, ranges) {
    await this.sh(host, "echo 1 >/proc/sys/net/ipv6/ip_nonlocal_bind");
    await ipBatch(host, ranges.map((range) => `route add local ${range} dev lo`));
    const path = [...new Set(["node-a", nodeOf(host), host])];
    for (const [i, next] of path.slice(1).entries()) {
      const route = (range) => `route add ${range} via ${address(next, familyOf(range))}`;
      await ipBatch(path[i], ranges.map(route));
    }
  }

  /** What a reboot leaves of a node: the state directory, and nothing in the kernel. */
  async reboot(host = "node-a") {
    const agent = this.agentOn(host);
    await agent.stop("SIGKILL");
    await this.sh(host, "nft flush ruleset; conntrack -F");
    Deno.removeSync(agent.runtimeDirectory, { recursive: true });
    Deno.mkdirSync(agent.runtimeDirectory);
  }

  async close() {
    for (const agent of [...this.#agents.values()].reverse()) await agent.stop("SIGKILL");
    for (const host of this.#hosts) this.stopEchoes(host);
    await this.#removeNetwork?.();
    const log = this.agent.log({ all: true });
    Deno.removeSync(this.directory, { recursive: true });
    if (this.api?.running) {
      this.api.thaw();
      await this.api.remove(this.objects);
    }
    // That last resort ends in the right rules, and so would hide a transaction that is wrong.
    if (log.includes("tables are replaced whole")) throw new Error(`A change was refused:\n${log}`);
  }

  [Symbol.asyncDispose]() {
    return this.close();
  }
}

/**
 * Builds the network, applies the Nodes and `objects`, and starts the agent on node-a. Options:
 * `api` (a server, in place of manifests), `bridged`, `hasThirdNode`, `start: false`, and those of
 * `Agent.start`.
 */
export async function startLab(objects = [], options = {}) {
  const lab = new Lab(options.api);
  try {
    await lab.build(options);
    const others = ["node-b", ...options.hasThirdNode ? ["node-c"] : []].map((name) => node(name));
    await lab.apply(node("node-a"), options.api ? others : serviceCidr(), objects);
    if (options.start !== false) await lab.agent.start(options);
    return lab;
  } catch (error) {
    await lab.close();
    throw error;
  }
}
