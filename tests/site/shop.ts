/** The lab's two nodes as one shop of many: its label, its uplink, its pods and their runtime. */
import { createHash } from "node:crypto";
import { bootId } from "../../mod/state/clock.ts";
import { loadState } from "../../mod/state/read_state.ts";
import { ask } from "../diagnose/helpers.ts";
import { address, API_ADDRESS, FAMILIES, must, node, slice, startLab, until } from "../lab/mod.ts";
import { plug, unplug } from "../vip/lan.ts";

export const SHOP = "example.com/shop";
export const ON_SITE = `--site-label=${SHOP}`;
export const UNREADY = { ready: false, serving: false };
export const EVICTED = { ...UNREADY, terminating: true };

/** The two Nodes, labelled as being in the shops `a` and `b`. */
export const shops = (a, b) =>
  [["node-a", a], ["node-b", b]].map(([name, shop]) => node(name, { labels: { [SHOP]: shop } }));

export const topology = (keys) => ({ annotations: { "edgeproxy/topology-keys": keys } });

export function uidOf(name) {
  const hex = createHash("md5").update(name).digest("hex");
  return hex.replace(/(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-");
}

/** The endpoint of the pod `name`, which the cluster last saw at `host`'s address. */
export const pod = (name, host, conditions) => ({
  host,
  targetRef: { kind: "Pod", namespace: "default", name, uid: uidOf(name) },
  ...conditions,
});

export const slices = (name, endpoints) =>
  FAMILIES.map((family) => slice(name, endpoints, { family }));

export function setReady(api, name, status) {
  const conditions = status && [{ type: "Ready", status }];
  return api.call("PATCH", `/api/v1/nodes/${name}/status`, { status: { conditions } });
}

let seconds = Date.parse("2026-01-01") / 1000;

/** One report of a node's kubelet, which has been Ready all along. */
export function heartbeat(api, name, boot = bootId()) {
  const lastHeartbeatTime = new Date(++seconds * 1000);
  const lastTransitionTime = new Date("2026-01-01");
  const conditions = [{ type: "Ready", status: "True", lastHeartbeatTime, lastTransitionTime }];
  const status = { conditions, nodeInfo: { bootID: boot } };
  return api.call("PATCH", `/api/v1/nodes/${name}/status`, { status });
}

/** The names of the peers whose agents answer. */
export async function peersOf(agent) {
  const { peers = [] } = await ask({ agent }, { command: "status" });
  return peers.filter(({ error }) => !error).map(({ name }) => name).sort();
}

/** A lab in which every node has an agent, and they have all found each other. */
export async function startShop(objects, options) {
  const lab = await startLab(objects, options);
  try {
    const nodes = ["node-a", "node-b", ...options.hasThirdNode ? ["node-c"] : []];
    for (const name of nodes.slice(1)) await lab.agentOn(name).start(options);
    for (const name of nodes) {
      await until(() => peersOf(lab.agentOn(name)), nodes.filter((each) => each !== name));
    }
    return lab;
  } catch (error) {
    await lab.close();
    throw error;
  }
}

/** Waits until node-a's agent says that its first peer is `up`, `down` or `flapping`. */
export const stateIs = (lab, state) =>
  until(async () => (await ask(lab, { command: "status" })).peers[0].state, state);

/** Opens flows until one is answered by `who`. The rest is as for `lab.open`. */
export function flowTo(lab, who, ...path) {
  return until(async () => {
    const flow = lab.open(...path);
    return await flow.who() === who ? flow : flow.close();
  });
}

/** Takes a host off the LAN until it is disposed of. */
export async function unplugged(lab, host) {
  await unplug(lab, host);
  return { [Symbol.asyncDispose]: () => plug(lab, host) };
}

export const reaches = (lab, target, hosts, { from = "a3", withinMs = 30_000, ...options } = {}) =>
  until(() => lab.reached(from, target, { timeoutMs: 300, ...options }), hosts, { withinMs }).catch(
    (error) => {
      throw new Error(`${error.message}\n${lab.agent.log()}`);
    },
  );

export const isConnected = (agent, want) =>
  until(() => agent.metric("edgeproxy_source_connected"), Number(want), { withinMs: 60_000 });

/** The nodes' connection to the API server. The test itself can still reach that while it is cut. */
export function uplinkOf(api) {
  const nodes = `{ ${address("node-a")}, ${address("node-b")} }`;
  const uplink = {
    /** Resolves once the agents have noticed. Unless it is `silent`, they do so within seconds. */
    async cut(agents, { silent = false } = {}) {
      const fate = silent ? "drop" : "reject with tcp reset";
      await must(["nft", "-f", "-"], {
        stdin: `table ip uplink {
          chain in { type filter hook input priority 0; ip saddr ${nodes} tcp dport ${api.port} ${fate}; }
          chain out { type filter hook output priority 0; ip daddr ${nodes} tcp sport ${api.port} tcp flags != rst tcp flags != rst,ack drop; }
        }\n`,
      });
      if (!silent) await uplink.reset();
      for (const agent of agents) {
        await isConnected(agent, false);
        // The first failure may be routine; the second is an outage.
        if (!silent) await until(() => agent.log(), /refused/);
      }
    },
    /** Ends the open connections, as a load balancer does now and then. */
    reset: () =>
      Promise.all(
        ["node-a", "node-b"].map((host) =>
          must(["nsenter", `--net=/run/netns/${host}`, "ss", "-K", "dst", API_ADDRESS])
        ),
      ),
    async restore(agents = []) {
      await must(["nft", "add table ip uplink; delete table ip uplink"]);
      for (const agent of agents) await isConnected(agent, true);
    },
    [Symbol.asyncDispose]: () => uplink.restore(),
  };
  return uplink;
}

/** Resolves once the agent's state file passes `check`, which gets it as JSON text. */
export function hasSaved(agent, check, host = "node-a") {
  const settings = { directory: agent.stateDirectory, maxAgeMs: 0 };
  return until(() => JSON.stringify(loadState(settings, { node: host })?.objects), check);
}

/** A node's CNI result cache, and the paths of its sandboxes' namespaces. */
export class Runtime {
  directory = Deno.makeTempDirSync({ prefix: "cni-" });
  flag = `--pod-addresses=${this.directory}`;
  /** A command wrapper that mounts the cache at its default path, for an agent with no flag. */
  inUsualPlace = [
    ...["unshare", "--mount", "sh", "-ec"],
    "mount -t tmpfs none /var/lib; mkdir -p /var/lib/cni/results; " +
    `mount --bind ${this.directory} /var/lib/cni/results; exec "$@"`,
    "sh",
  ];
  #namespaces = Deno.makeTempDirSync({ prefix: "netns-" });
  #sandboxes = new Map();

  constructor() {
    Deno.writeTextFileSync(`${this.#namespaces}/another-pod`, "");
  }

  /** `host` is a host of the lab, or a list of addresses. Returns the entry's path. */
  start(name, host, { uid = uidOf(name), ...fields } = {}) {
    const id = crypto.randomUUID();
    const [netns, path] = [`${this.#namespaces}/cni-${id}`, `${this.directory}/lab-${id}-eth0`];
    const addresses = Array.isArray(host) ? host : FAMILIES.map((family) => address(host, family));
    Deno.writeTextFileSync(netns, "");
    const entry = {
      kind: "cniCacheV1",
      containerId: id,
      ifName: "eth0",
      networkName: "lab",
      netns,
      cniArgs: [
        ["IgnoreUnknown", "1"],
        ["K8S_POD_NAMESPACE", "default"],
        ["K8S_POD_NAME", name],
        ...uid ? [["K8S_POD_UID", uid]] : [],
      ],
      result: {
        interfaces: [{ name: "veth" }, { name: "eth0", sandbox: netns }],
        ips: addresses.map((each) => ({ address: `${each}/24`, interface: 1 })),
      },
      ...fields,
    };
    Deno.writeTextFileSync(path, JSON.stringify(entry), { mode: 0o600 });
    this.#sandboxes.set(name, { netns, path });
    return path;
  }

  stop(name) {
    for (const path of Object.values(this.#sandboxes.get(name))) Deno.removeSync(path);
    this.#sandboxes.delete(name);
  }

  /** Removes only the namespaces. The cache files stay, and their times look current. */
  losePower() {
    for (const { netns } of this.#sandboxes.values()) Deno.removeSync(netns);
    this.#sandboxes.clear();
  }
}

/** Has the pod `name` answer at `host`'s addresses, in place of the current listener. */
export async function listenAs(lab, name, host) {
  lab.stopEchoes(host);
  // A listener lets go of its port only once its wait for a client has ended.
  await until(() => lab.sh(host, "ss -Hltun sport 8080"), "");
  for (const family of FAMILIES) lab.listen(host, address(host, family), 8080, name);
}

/** Counts the packets that node-a itself sends to each of these ranges. Resolves to the reader. */
export async function countSent(lab, ...ranges) {
  const counters = ranges.map((range) => `ip daddr ${range} counter;`).join(" ");
  const chain = `chain out { type filter hook output priority 0; ${counters} }`;
  await lab.sh("node-a", `nft 'table ip sent { ${chain}; }'`);
  return async () =>
    Array.from(
      (await lab.sh("node-a", "nft list table ip sent")).matchAll(/packets (\d+)/g),
      ([, n]) => Number(n),
    );
}
