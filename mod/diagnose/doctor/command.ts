/** `edgeproxy doctor`: runs every check of the node and of its source once, and changes nothing. */
import { counted } from "../../../rules/diagnose/mod.ts";
import { Given } from "../../config/given.ts";
import type { Settings } from "../../config/settings.ts";
import { TABLE } from "../../config/table/table.ts";
import type { FeatureStatus } from "../../feature/view.ts";
import { loadDiagnoses } from "../../features.ts";
import { checkLeftovers } from "../../kube_proxy/leftovers.ts";
import { hasCapability } from "../../linux/capabilities.ts";
import { failure, type Finding, isError, needsAttention } from "../../log/finding.ts";
import { printFindings } from "../../log/print_findings.ts";
import { print, printJson } from "../../log/terminal.ts";
import type { ClusterFacts } from "../../setup/cluster_facts.ts";
import { tuneConntrack } from "../../setup/conntrack.ts";
import { readHostFacts } from "../../setup/host_facts.ts";
import { checkKernel } from "../../setup/kernel.ts";
import { type EffectiveSettings, findEffectiveSettings } from "../effective_settings.ts";
import { checkFirewall } from "../firewall/check.ts";
import { checkForwarding } from "../forwarding.ts";
import {
  checkConntrackUsage,
  checkHairpin,
  checkReversePath,
  checkServiceRanges,
  checkServiceRoutes,
} from "./network.ts";
import { examineSource } from "./source.ts";

export async function doctor(
  own: Settings,
  output: "text" | "json",
  flags: Given = new Given(),
): Promise<number> {
  const effective = await findEffectiveSettings(own, flags);
  const { settings, agent } = effective;
  const source = await examineSource(effective, flags);
  const findings = [
    describeSettings(effective, flags),
    ...checkAgent(effective),
    ...await examineNode(settings, source.clusterIps, source.facts, agent ?? {}),
    ...source.findings,
  ];
  const problems = findings.filter(needsAttention);
  if (output === "json") {
    const printed = findings.map((each) => ({ ...each, families: undefined }));
    printJson({ healthy: !problems.length, findings: printed });
  } else {
    // Print the problems last, so that they stay on the screen.
    printFindings([...findings.filter((each) => !needsAttention(each)), ...problems]);
    print(["", summarise(problems)]);
  }
  return problems.length ? 1 : 0;
}

function describeSettings(
  { settings, isAdopted, agent, agentFailure }: EffectiveSettings,
  flags: Given,
): Finding {
  const { configFile, rules } = settings;
  const overrides = [...flags].filter(([setting]) => setting !== TABLE.config)
    .map(([, { name }]) => name).join(", ");
  const own = configFile ?? "flags and defaults; give --config if the agent has a file";
  const basis = isAdopted
    ? `the running agent's settings${configFile ? ` (${configFile})` : ""}` +
      (overrides && `, and ${overrides} as given here`)
    : own;
  const why = agent && !isAdopted
    ? ". The running agent has other settings"
    : agentFailure?.kind === "absent"
    ? ". No agent is running"
    : "";
  const message = `Checking node ${rules.nodeName} against ${basis}${why}`;
  return { check: "configuration", status: "ok", message };
}

function checkAgent({ agentFailure }: EffectiveSettings): Finding[] {
  if (agentFailure?.kind !== "forbidden" && agentFailure?.kind !== "silent") return [];
  const finding = failure("agent", agentFailure.error, "");
  return [agentFailure.kind === "forbidden" ? { ...finding, status: "warning" } : finding];
}

function summarise(problems: readonly Finding[]): string {
  if (!problems.length) return "All is well.";
  const errors = problems.filter(isError).length;
  return `${counted(errors, "error")} and ${counted(problems.length - errors, "warning")}.`;
}

async function examineNode(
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
    ...checkConntrackUsage(host),
    ...checkForwarding(host, facts),
    ...checkHairpin(host),
    checkReversePath(host),
    ...checkServiceRoutes(host, clusterIps),
    ...checkServiceRanges(host, facts, clusterIps),
    ...(await loadDiagnoses()).flatMap((each) => each.checkNode?.(host, status) ?? []),
    ...await withNetAdmin("firewall", () => checkFirewall(host, facts)),
    ...await withNetAdmin("kube-proxy", () => [checkLeftovers(files)]),
  ];
}

/** Runs a check that reads the kernel's rules. If it cannot run, that is its finding. */
async function withNetAdmin(
  check: string,
  run: () => Finding[] | Promise<Finding[]>,
): Promise<Finding[]> {
  if (!hasCapability("NET_ADMIN")) {
    const message = "Not checked: reading rules needs CAP_NET_ADMIN";
    return [{ check, status: "warning", message, fix: "Run as root" }];
  }
  try {
    return await run();
  } catch (error) {
    return [failure(check, error, "Check that `nft list ruleset` works here")];
  }
}
