/** The usual causes of trouble around a proxy. Nothing here changes anything. */
import { familyOf } from "../../../rules/model/mod.ts";
import { hostRoutes } from "../../linux/net/routes.ts";
import { interfaceSysctl, sysctlPath } from "../../linux/sysctl.ts";
import type { Finding } from "../../log/finding.ts";
import { type HostFacts, podBridges } from "../../setup/host_facts.ts";

const STRICT = 1;
const NEARLY_FULL = 0.8;

export function checkReversePath({ files, links }: HostFacts): Finding {
  const check = "rp-filter";
  const nameOf = (link: string): string => interfaceSysctl("ipv4", link, "rp_filter");
  const valueOf = (link: string): number => files.readNumber(sysctlPath(nameOf(link))) ?? 0;
  const strict = links
    // Calico relies on the filter of its pods' interfaces to stop spoofing.
    .filter(({ name, up, loopback, master }) => up && !loopback && !master && !/^cali/.test(name))
    .map(({ name }) => name)
    // The kernel takes the higher of the two, so loose (2) beats strict.
    .filter((name) => Math.max(valueOf("all"), valueOf(name)) === STRICT);
  if (!strict.length) return { check, status: "ok", message: "rp_filter is loose or off" };
  return {
    check,
    status: "warning",
    message: `rp_filter is strict on ${listed(strict)}: a packet is dropped if its reply would ` +
      "leave by another interface, as happens with tunnels and second uplinks",
    fix: "Make it loose, and keep that in /etc/sysctl.d",
    commands: [`sysctl -w ${nameOf("all")}=2`],
  };
}

export function checkHairpin({ settings, links }: HostFacts): Finding[] {
  const check = "hairpin";
  return podBridges(settings, links).map((bridge): Finding => {
    // A promiscuous bridge hands the packet to the router, which may send it back by any port.
    const closed = bridge.promiscuous ? [] : links
      .filter(({ master, kind, hairpin }) => master === bridge.index && kind === "veth" && !hairpin)
      .map(({ name }) => name);
    if (!closed.length) {
      return { check, status: "ok", message: `Pods on ${bridge.name} can reach themselves` };
    }
    return {
      check,
      status: "warning",
      message: `Hairpin mode is off on ${listed(closed)} of ${bridge.name}, so a pod there ` +
        "cannot reach itself through a Service",
      fix: 'Set "hairpinMode": true in the CNI configuration. For the pods that already run',
      commands: closed.map((name) => `ip link set ${name} type bridge_slave hairpin on`),
    };
  });
}

export function checkConntrackRoom({ files }: HostFacts): Finding[] {
  const check = "conntrack-table";
  const [count, limit] = ["count", "max"]
    .map((name) => files.readNumber(sysctlPath(`net.netfilter.nf_conntrack_${name}`)));
  if (count === undefined || !limit) return [];
  const message = `The conntrack table holds ${count} of ${limit} entries`;
  if (count < limit * NEARLY_FULL) return [{ check, status: "ok", message }];
  return [{
    check,
    status: count < limit ? "warning" : "error",
    message: `${message}; when it is full, new connections are dropped`,
    fix: `Set conntrack.min to ${limit * 2}, with conntrack.maxPerCore above 0, and run ` +
      "`edgeproxy setup`",
  }];
}

/** The kernel routes a local program's packet before any rule can translate it. */
export function checkServiceRoutes(
  { families }: HostFacts,
  clusterIps: readonly string[],
): Finding[] {
  const check = "service-route";
  const routeTo = hostRoutes();
  return [...Map.groupBy(clusterIps, familyOf)]
    .filter(([family]) => families.includes(family))
    .map(([family, addresses]): Finding => {
      const lost = addresses.find((address) => !routeTo(address));
      if (!lost) return { check, status: "ok", message: `There is a route to ${addresses[0]}` };
      return {
        check,
        status: "error",
        message: `There is no route to the Service address ${lost}, so programs on this host ` +
          'get "Network is unreachable" before any rule sees their packets',
        fix: "Add a default route, or one for the Service range through any interface that " +
          `has an address: \`ip${family === "ip6" ? " -6" : ""} route add RANGE dev INTERFACE\``,
      };
    });
}

function listed(names: readonly string[]): string {
  const more = names.length > 4 ? ` and ${names.length - 4} more` : "";
  return names.slice(0, 4).join(", ") + more;
}
