/** The part of `edgeproxy doctor` that looks at the node itself. */
import type { Settings } from "../config/settings.ts";
import { hasCapability } from "../kernel/capabilities.ts";
import { tuneConntrack } from "./conntrack_tuning.ts";
import { failure, type Finding } from "./finding.ts";
import { checkFirewall } from "./firewall_check.ts";
import { prepareForwarding } from "./forwarding.ts";
import { surveyHost } from "./host.ts";
import { checkKernel } from "./kernel_checks.ts";
import { checkLeftovers } from "./leftovers.ts";
import { checkBridgeNetfilter } from "./modules.ts";
import * as network from "./network_checks.ts";

export async function examineNode(
  settings: Settings,
  clusterIps: readonly string[],
  sysRoot?: string,
): Promise<Finding[]> {
  const host = surveyHost(settings, sysRoot);
  const { files } = host;
  return [
    ...await checkKernel(host, "inspect"),
    ...tuneConntrack(files, settings.conntrack, "inspect"),
    ...network.checkConntrackRoom(host),
    ...prepareForwarding(host, "inspect"),
    ...checkBridgeNetfilter(host),
    ...network.checkHairpin(host),
    network.checkReversePath(host),
    ...network.checkServiceRoutes(host, clusterIps),
    ...readingRules("firewall", () => checkFirewall(host)),
    ...readingRules("kube-proxy", () => [checkLeftovers(files)]),
  ];
}

function readingRules(check: string, look: () => Finding[]): Finding[] {
  if (!hasCapability("NET_ADMIN")) {
    const message = "Not checked: reading rules takes CAP_NET_ADMIN";
    return [{ check, status: "warning", message, mend: "Run as root" }];
  }
  try {
    return look();
  } catch (error) {
    return [failure(check, error, "Check that `nft list ruleset` works here")];
  }
}
