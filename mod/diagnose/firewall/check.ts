/** An accept in one table does not undo a drop in another, so edgeproxy cannot fix these itself. */
import { type Family, familyOf } from "../../../rules/model/mod.ts";
import { FORWARD_CHAIN, HEALTH_PORTS_CHAIN, isKubeProxyChain } from "../../kube_proxy/names.ts";
import { FirewallReader } from "../../linux/firewall/reader.ts";
import { readHost } from "../../linux/net/host_addresses.ts";
import { hostRoutes } from "../../linux/net/routes.ts";
import type { Finding } from "../../log/finding.ts";
import { type ClusterFacts, NO_FACTS } from "../../setup/cluster_facts.ts";
import { forwardedFamilies, type HostFacts } from "../../setup/host_facts.ts";
import { acceptCommand, describeChain, type Drop, findDrops, type NewConnection } from "./drops.ts";

const check = "firewall";

export async function checkFirewall(
  host: HostFacts,
  facts: ClusterFacts = NO_FACTS,
): Promise<Finding[]> {
  const reader = new FirewallReader();
  const inUse = forwardedFamilies(host, facts);
  const drops = await forwardDrops(host, inUse.length ? inUse : host.families, facts, reader);
  const findings = [...drops.map(forwardFinding), ...await checkHealthPorts(host, facts, reader)];
  if (findings.length) return findings;
  return [{ check, status: "ok", message: "No forward chain drops Services' packets by default" }];
}

/**
 * The chains that drop by default, less those that accept this node's typical connections. A
 * network policy drops only some, so it is never among them. kube-proxy's chains do not count,
 * since nothing brings them back after a reboot.
 */
export async function forwardDrops(
  { files }: HostFacts,
  families: readonly Family[],
  facts: ClusterFacts,
  reader: FirewallReader,
): Promise<Drop[]> {
  const search = { reader, without: isKubeProxyChain };
  const byChain = new Map<string, Drop>();
  for (const family of families) {
    const suspects = await findDrops("forward", { family }, files, { ...search, byDefault: true });
    const names = suspects.map(describeChain);
    for (const connection of names.length ? typicalConnections(family, facts) : []) {
      if (names.every((name) => byChain.get(name)?.certainty === "certain")) break;
      for (const drop of await findDrops("forward", connection, files, search)) {
        const name = describeChain(drop);
        if (!names.includes(name) || drop.certainty === "possible") continue;
        if (byChain.get(name)?.certainty !== "certain") byChain.set(name, drop);
      }
    }
  }
  return [...byChain.values()];
}

export function forwardFinding(drop: Drop): Finding {
  const doubt = drop.certainty === "likely" ? ", though one may accept some" : "";
  const carried = drop.ignored.includes(FORWARD_CHAIN)
    ? `. kube-proxy's leftover ${FORWARD_CHAIN} lets some through, but only until the next reboot`
    : "";
  const what = "drops forwarded packets by default, and no rule there accepts all connections " +
    `to Services${doubt}${carried}`;
  return dropping(drop, what, acceptCommand(drop));
}

/** kube-proxy's iptables and IPVS modes opened these ports themselves. */
async function checkHealthPorts(
  host: HostFacts,
  facts: ClusterFacts,
  reader: FirewallReader,
): Promise<Finding[]> {
  const { healthCheckNodePort: port } = facts;
  if (!port) return [];
  const only = { protocol: "tcp", port } as const;
  const byChain = new Map<string, Finding>();
  for (const family of forwardedFamilies(host, facts)) {
    const { address, link } = uplink(family);
    const connection = {
      family,
      translated: false,
      destination: address,
      inInterface: link,
      ...only,
    };
    const search = { reader, without: isKubeProxyChain };
    for (const drop of await findDrops("input", connection, host.files, search)) {
      if (drop.certainty !== "certain") continue;
      const carried = drop.ignored.includes(HEALTH_PORTS_CHAIN)
        ? `. kube-proxy's leftover ${HEALTH_PORTS_CHAIN} may open it, but only until the next reboot`
        : "";
      const what = `drops connections to health check NodePorts such as ${port}, so load ` +
        `balancers take this node for dead${carried}`;
      byChain.set(describeChain(drop), dropping(drop, what, acceptCommand(drop, only)));
    }
  }
  return [...byChain.values()];
}

function dropping(drop: Drop, what: string, command: string): Finding {
  const caution = ". This puts it first, ahead of any network policy in that chain; it is " +
    "better placed just before the rule that drops";
  return {
    check,
    status: "warning",
    message: `${describeChain(drop).replace(/^the/, "The")} ${what}`,
    fix: "Add a rule that accepts them, and save it with the firewall's others" +
      (drop.byPolicy ? "" : caution),
    commands: [command],
  };
}

/** From a pod, and from the LAN, for which the node's own address there stands in. */
function typicalConnections(family: Family, facts: ClusterFacts): NewConnection[] {
  const routeTo = hostRoutes();
  const endpoints = facts.endpoints.filter((each) => each.family === family);
  const pods = endpoints.filter(({ isLocal }) => isLocal)
    .map(({ address }) => ({ address, link: routeTo(address)?.interface }));
  const clients = [...pods, ...facts.servesOutsiders ? [uplink(family)] : []];
  return endpoints.length
    ? (clients.length ? clients : [undefined]).flatMap((client) =>
      endpoints.map(({ address, protocol, port }) => ({
        family,
        source: client?.address,
        inInterface: client?.link,
        destination: address,
        outInterface: routeTo(address)?.interface,
        protocol,
        port,
      }))
    )
    : [{ family }];
}

function uplink(family: Family): { address?: string; link?: string } {
  const { defaultAddresses, placements } = readHost();
  const address = defaultAddresses.find((each) => familyOf(each) === family);
  return { address, link: placements?.find((each) => each.address === address)?.interface };
}
