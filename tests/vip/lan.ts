/** Helpers that treat the lab's LAN as a shop's: two nodes announce VIPs, and `ext` is a client. */
import assert from "node:assert/strict";
import { listLinks } from "../../mod/linux/net/links.ts";
import { PacketSocket } from "../../mod/linux/sockets/packet.ts";
import { enter, FAMILIES, inHost, must, service, sleep, startLab, until } from "../lab/mod.ts";
import { signal, spawnLogged } from "../lab/shell.ts";

export const VIP = { 4: "10.250.0.200", 6: "fd00:250::200" };
export const NODES = ["node-a", "node-b"];
export const MACS = {
  "node-a": "02:00:00:00:00:10",
  "node-b": "02:00:00:00:00:11",
  ext: "02:00:00:00:00:50",
  router: "02:00:00:00:00:01",
};
export const ANNOUNCE = { flags: ["--announce"] };

export const otherThan = (node) => NODES.find((each) => each !== node);
export const podOn = (node) => `${node.at(-1)}1`;

export const balancer = (endpoints, { name = "web", ...options } = {}) =>
  service(name, {
    endpoints,
    ingress: Object.values(VIP),
    loadBalancerClass: "edgeproxy/lan",
    ...options,
  });

/** `first` starts ahead of the other node, and so becomes active for the VIPs. */
export async function startLan(objects, { first = "node-a", flags = [], ...options } = {}) {
  const lab = await startLab(objects, { ...options, start: false });
  try {
    for (const node of [first, otherThan(first), ...options.hasThirdNode ? ["node-c"] : []]) {
      const agent = lab.agentOn(node);
      await agent.start({ ...options, flags: ["--announce", ...flags] });
      await until(() => agent.metric('edgeproxy_announced_addresses{state="electing"'), 0);
      await until(() => agent.metric("edgeproxy_announced_addresses"), (count) => count > 0);
      await until(() => agent.metric('edgeproxy_announced_addresses{state="electing"'), 0);
    }
    return lab;
  } catch (error) {
    await lab.close();
    throw error;
  }
}

/** The nodes whose kernels answer for the address: by our rules, or for keepalived by an interface. */
export async function activeNodes(lab, address = VIP[4], nodes = NODES) {
  const texts = await Promise.all(
    nodes.map((node) => lab.sh(node, "nft list sets netdev; ip -o addr")),
  );
  return nodes.filter((_, i) => texts[i].split(/[\s,/]+/).includes(address));
}

export async function waitForActive(lab, nodes, addresses = Object.values(VIP), among = NODES) {
  for (const address of addresses) {
    await until(() => activeNodes(lab, address, among), nodes, {
      what: `Active nodes of ${address}`,
    })
      .catch((error) => {
        throw new Error(`${error.message}\n${lab.agent.log()}\n${lab.peer.log()}`);
      });
  }
}

/** Watches for longer than any election takes, and fails if the active nodes ever differ. */
export async function staysWith(lab, nodes, addresses = Object.values(VIP), ms = 2500) {
  for (const end = performance.now() + ms; performance.now() < end; await sleep(50)) {
    for (const address of addresses) {
      assert.deepEqual(await activeNodes(lab, address), nodes, address);
    }
  }
}

/** The hosts that answer the client's ARP requests or neighbour solicitations. */
export async function answerers(lab, address = VIP[4]) {
  const { stdout } = await lab.trySh(
    "ext",
    address.includes(":")
      ? `ndisc6 -m -r 1 -w 500 ${address} eth0`
      : `arping -b -c 2 -w 1 -I eth0 ${address}`,
  );
  return Object.keys(MACS).filter((host) => stdout.includes(MACS[host]));
}

/** Waits until the client gets its answer from `who`, in both families. */
export async function serves(lab, who, target = VIP) {
  for (const family of FAMILIES.filter((each) => target[each])) {
    await until(() => lab.connect("ext", target, { family, timeoutMs: 100 }), who);
  }
}

/** The name of the switch's port that a host is plugged into. */
export async function portOf(lab, host) {
  const [{ link_index }] = JSON.parse(await lab.sh(host, "ip -j link show eth0"));
  return listLinks().find(({ index }) => index === link_index).name;
}

async function setPort(lab, host, state) {
  await must(["bridge", "link", "set", "dev", await portOf(lab, host), "state", state]);
}

/** Cuts a host off silently, as when its power fails: neither end sees its link go down. */
export const unplug = (lab, host) => setPort(lab, host, "0");
export const plug = (lab, host) => setPort(lab, host, "3");

/** Makes the switch drop VRRP. */
export const filterVrrp = () => onSwitch("meta l4proto 112 drop");

/** Adds nftables rules to the switch, for the frames between its ports. */
export async function onSwitch(rules) {
  const chain = `chain forward { type filter hook forward priority 0; ${rules}; }`;
  await must(["nft", `table bridge switch { ${chain}; }`]);
  return { [Symbol.asyncDispose]: () => must(["nft", "delete table bridge switch"]) };
}

export async function statusOf(agent) {
  return JSON.parse((await agent.run(["status", "-o", "json"])).stdout);
}

export const concernsOf = async (agent) => (await statusOf(agent)).concerns.join("\n");
export const takeoversOf = (agent) => agent.metric("edgeproxy_address_takeovers_total");

/** A packet socket on a host, for sending arbitrary frames. */
export function wireOf(host) {
  return inHost(host, () => {
    const { index } = listLinks().find(({ name }) => name === "eth0");
    return new PacketSocket(index, "adverts");
  });
}

/** Debian's keepalived, with one virtual router. `lines` go into its instance. */
export function startKeepalived(host, address, lines) {
  const folder = Deno.makeTempDirSync({ prefix: "keepalived-" });
  Deno.writeTextFileSync(
    `${folder}/conf`,
    `vrrp_instance lab {
      interface eth0
      ${lines.join("\n")}
      virtual_ipaddress {
        ${address}
      }
    }\n`,
  );
  const flags = ["--dont-fork", "--log-console", "--no-syslog", "--vrrp"];
  const files = ["-f", `${folder}/conf`, "-p", `${folder}/pid`, "-r", `${folder}/vrrp-pid`];
  const child = spawnLogged([...enter(host), "keepalived", ...flags, ...files], `${folder}/log`);
  return {
    pid: child.pid,
    log: () => Deno.readTextFileSync(`${folder}/log`),
    async [Symbol.asyncDispose]() {
      signal(child, "SIGTERM");
      await child.status;
      Deno.removeSync(folder, { recursive: true });
    },
  };
}
