/** Forwarding, in just the families that this node's Services need. */
import { IPV6_FORWARDING, sysctlPath } from "../../linux/sysctl.ts";
import { type Finding, needsAttention } from "../../log/finding.ts";
import type { ClusterFacts } from "../../setup/cluster_facts.ts";
import { inspectForwarding } from "../../setup/forwarding.ts";
import { forwardedFamilies, hasPodRange, type HostFacts } from "../../setup/host_facts.ts";
import { checkBridgeNetfilter } from "../../setup/modules.ts";

/** None on a host that is every Service's only endpoint, since it forwards nothing. */
export function forwardingTroubles(host: HostFacts, facts: ClusterFacts): Finding[] {
  const families = forwardedFamilies(host, facts);
  if (!families.length) return [];
  return [
    ...checkBridgeNetfilter(host),
    ...inspectForwarding({ ...host, families }).filter(needsAttention),
    ...checkUndeclaredIpv6(host, facts),
  ];
}

/** `setup` goes by clusterCIDR alone, and so has left it off. */
export function checkUndeclaredIpv6(host: HostFacts, facts: ClusterFacts): Finding[] {
  const isUndeclared = forwardedFamilies(host, facts).includes("ip6") &&
    !hasPodRange(host.settings, "ip6");
  if (!isUndeclared || host.files.readNumber(sysctlPath(IPV6_FORWARDING)) !== 0) return [];
  return [{
    check: "forwarding",
    status: "error",
    message: `${IPV6_FORWARDING} is 0, so IPv6 packets of pods and of other hosts are not ` +
      "forwarded to Services",
    fix: "Put the endpoints' IPv6 range in clusterCIDR, and run `edgeproxy setup`",
  }];
}
