/** The part of `edgeproxy doctor` that looks at the node itself. */
import type { Settings } from "../../config/settings.ts";
import type { FeatureStatus } from "../../feature/view.ts";
import { loadDiagnoses } from "../../features.ts";
import { checkLeftovers } from "../../kube_proxy/leftovers.ts";
import { hasCapability } from "../../linux/capabilities.ts";
import { failure, type Finding } from "../../log/finding.ts";
import type { ClusterFacts } from "../../setup/cluster_facts.ts";
import { tuneConntrack } from "../../setup/conntrack.ts";
import { inspectForwarding } from "../../setup/forwarding.ts";
import { readHostFacts } from "../../setup/host_facts.ts";
import { checkKernel } from "../../setup/kernel.ts";
import { checkBridgeNetfilter } from "../../setup/modules.ts";
import { checkFirewall } from "../firewall/check.ts";
import { checkUndeclaredIpv6 } from "./forwarding.ts";
import * as network from "./network.ts";
import { checkServiceRanges } from "./service_range.ts";

export async function examineNode(
  settings: Settings,
  clusterIps: readonly string[],
  facts: ClusterFacts,
  status: FeatureStatus,
): Promise<Finding[]> {
  const host = readHostFacts(settings);
  const { files } = host;
  return [
    ...await checkKernel(host, "inspect"),
    ...tuneConntrack(files, settings.conntrack, "inspect"),
    ...network.checkConntrackRoom(host),
    ...inspectForwarding(host),
    ...checkUndeclaredIpv6(host, facts),
    ...checkBridgeNetfilter(host),
    ...network.checkHairpin(host),
    network.checkReversePath(host),
    ...network.checkServiceRoutes(host, clusterIps),
    ...checkServiceRanges(host, facts, clusterIps),
    ...(await loadDiagnoses()).flatMap((each) => each.checkNode?.(host, status) ?? []),
    ...await readingRules("firewall", () => checkFirewall(host, facts)),
    ...await readingRules("kube-proxy", () => [checkLeftovers(files)]),
  ];
}

async function readingRules(
  check: string,
  look: () => Finding[] | Promise<Finding[]>,
): Promise<Finding[]> {
  if (!hasCapability("NET_ADMIN")) {
    const message = "Not checked: reading rules takes CAP_NET_ADMIN";
    return [{ check, status: "warning", message, fix: "Run as root" }];
  }
  try {
    return await look();
  } catch (error) {
    return [failure(check, error, "Check that `nft list ruleset` works here")];
  }
}
