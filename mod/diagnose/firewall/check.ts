/**
 * Reports other programs' firewall chains that drop Service traffic, for `doctor`, `cleanup` and
 * the host monitor. edgeproxy cannot fix these itself, since an accept in one table does not undo a
 * drop in another.
 */
import { FAMILIES, type Family, familyOf } from "../../../rules/model/mod.ts";
import { checkLeftovers } from "../../kube_proxy/leftovers.ts";
import {
  FORWARD_CHAIN,
  HEALTH_PORTS_CHAIN,
  isKubeProxyChain,
  MARKER_CHAIN,
  MARKER_TABLES,
} from "../../kube_proxy/names.ts";
import { hasLegacyTables } from "../../linux/firewall/legacy_iptables.ts";
import { FirewallReader } from "../../linux/firewall/reader.ts";
import { readHost } from "../../linux/net/host_addresses.ts";
import { hostRoutes } from "../../linux/net/routes.ts";
import { type Finding, needsAttention } from "../../log/finding.ts";
import { type ClusterFacts, NO_FACTS } from "../../setup/cluster_facts.ts";
import { forwardedFamilies, type HostFacts } from "../../setup/host_facts.ts";
import {
  chainAsSubject,
  describeChain,
  type Drop,
  dropFix,
  findDrops,
  type NewConnection,
  type Traffic,
} from "./drops.ts";

const check = "firewall";

/** An inet chain sees both families, and may drop only one. */
type ForwardDrop = Drop & { readonly families: readonly Family[] };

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
 * Finds the chains that drop by default and do not accept this node's typical connections. A
 * network policy drops only some connections, so it is never reported. kube-proxy's chains are
 * treated as empty, since nothing restores them after a reboot.
 */
async function forwardDrops(
  { files }: HostFacts,
  families: readonly Family[],
  facts: ClusterFacts,
  reader: FirewallReader,
): Promise<ForwardDrop[]> {
  const search = { reader, without: isKubeProxyChain };
  const merged = new Map<string, ForwardDrop>();
  for (const family of families) {
    const byChain = new Map<string, Drop>();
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
    for (const [name, drop] of byChain) {
      const other = merged.get(name);
      if (other?.certainty === drop.certainty) {
        merged.set(name, { ...other, families: [...other.families, family] });
      } else if (other?.certainty !== "certain") merged.set(name, { ...drop, families: [family] });
    }
  }
  return [...merged.values()];
}

function forwardFinding({ families, ...drop }: ForwardDrop): Finding {
  const caveat = drop.certainty === "likely" ? ", though one may accept some" : "";
  const leftover = drop.ignored.includes(FORWARD_CHAIN)
    ? `. kube-proxy's leftover ${FORWARD_CHAIN} lets some through, but only until the next reboot`
    : "";
  const what = "drops forwarded packets by default, and no rule there accepts all connections " +
    `to Services${caveat}${leftover}`;
  return {
    ...dropping(drop, what, "translated"),
    ...families.length < FAMILIES.length && { families },
  };
}

/**
 * kube-proxy's iptables and IPVS modes opened the health check NodePorts, so a firewall may have
 * relied on that.
 */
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
      const leftover = drop.ignored.includes(HEALTH_PORTS_CHAIN)
        ? `. kube-proxy's leftover ${HEALTH_PORTS_CHAIN} may open it, but only until the next reboot`
        : "";
      const what = `drops connections to health check NodePorts such as ${port}, so load ` +
        `balancers consider this node down${leftover}`;
      byChain.set(describeChain(drop), dropping(drop, what, only));
    }
  }
  return [...byChain.values()];
}

function dropping(drop: Drop, what: string, traffic: Traffic): Finding {
  const message = `${chainAsSubject(drop)} ${what}`;
  return { check, status: "warning", message, ...dropFix(drop, traffic) };
}

/**
 * Builds sample connections from a local pod and from the LAN. The node's own LAN address is used
 * in place of an outside client's.
 */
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

/** Repeats the forward chain check in the agent, and reads the rules only after a change. */
export class FirewallMonitor {
  /** The caller must pass the kernel's nftables notifications on to this reader. */
  readonly reader = new FirewallReader();
  #drops: ReadonlyMap<string, Finding> = new Map();
  #inputs?: string;

  /** `drops` is keyed by chain. `leftovers` is set if kube-proxy has left rules behind. */
  async check(
    host: HostFacts,
    facts: ClusterFacts,
  ): Promise<{ drops: ReadonlyMap<string, Finding>; leftovers?: Finding }> {
    const { reader } = this;
    const families = forwardedFamilies(host, facts);
    // The paths change with every rollout, and the result does not depend on them.
    const inputs = JSON.stringify([reader.changes, families, { ...facts, outsidePaths: [] }]);
    // iptables-legacy sends no notifications, so its tables are read every time.
    if (inputs !== this.#inputs || hasLegacyTables(host.files)) {
      reader.forget();
      for (const table of MARKER_TABLES) reader.track(table, MARKER_CHAIN);
      // Uncertain drops are left to `doctor`. An alert that cannot be cleared would hide the real
      // ones.
      const drops = (await forwardDrops(host, families, facts, reader))
        .filter(({ certainty }) => certainty === "certain");
      this.#drops = new Map(drops.map((drop) => [describeChain(drop), forwardFinding(drop)]));
      this.#inputs = inputs;
    }
    return { drops: this.#drops, leftovers: [checkLeftovers(host.files)].find(needsAttention) };
  }
}
