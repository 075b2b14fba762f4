import { counted } from "../../../rules/inspect/mod.ts";
import { FAMILIES } from "../../../rules/model/mod.ts";
import { CLUSTER_IPS } from "../../../rules/nft/mod.ts";
import type { Settings } from "../../config/settings.ts";
import { LinuxDataplane } from "../../dataplane/linux.ts";
import { hasCapability } from "../../kernel/capabilities.ts";
import { KernelFiles } from "../../kernel/sysctl.ts";
import { checkAnnounced } from "../../setup/checks/announce.ts";
import { examineNode } from "../../setup/examine.ts";
import { failure, type Finding, isError, isTrouble } from "../../setup/finding.ts";
import { openCluster } from "../../sources/cluster/cluster_source.ts";
import { diagnoseCluster } from "../../sources/cluster/diagnose.ts";
import { openManifests } from "../../sources/manifests/manifest_source.ts";
import type { Source } from "../../sources/source.ts";
import { printFindings } from "../findings.ts";
import { fromAgent } from "../inquire.ts";
import { print, printJson } from "../output.ts";

interface SourceReport {
  readonly findings: readonly Finding[];
  readonly clusterIps: readonly string[];
}

export async function doctor(settings: Settings, output: "text" | "json"): Promise<number> {
  const source = await examineSource(settings);
  const node = await examineNode(settings, source.clusterIps);
  const findings = [
    describeSettings(settings),
    ...node,
    ...await askAboutAddresses(settings),
    ...source.findings,
  ];
  const troubles = findings.filter(isTrouble);
  if (output === "json") printJson({ healthy: !troubles.length, findings });
  else {
    // What needs mending goes last, where it stays on the screen.
    printFindings([...findings.filter((each) => !isTrouble(each)), ...troubles]);
    print(["", summarise(troubles)]);
  }
  return troubles.length ? 1 : 0;
}

function describeSettings({ configFile, rules }: Settings): Finding {
  const basis = configFile ?? "flags and defaults; give --config if the agent has a file";
  const message = `Checking node ${rules.nodeName} against ${basis}`;
  return { check: "configuration", status: "ok", message };
}

/** Only the agent knows its own privileges, and what it hears on the LAN. */
async function askAboutAddresses(settings: Settings): Promise<Finding[]> {
  const report = await fromAgent(settings, { command: "status" }).catch(() => undefined);
  return checkAnnounced(report?.announced ?? [], new KernelFiles());
}

async function examineSource({ manifests, cluster, rules }: Settings): Promise<SourceReport> {
  if (manifests) {
    const check = "manifests";
    try {
      const clusterIps = await listClusterIps(openManifests(manifests, rules.nodeName));
      return { findings: [{ check, status: "ok", message: `${manifests} is valid` }], clusterIps };
    } catch (error) {
      return { findings: [failure(check, error, "Correct it")], clusterIps: await programmedIps() };
    }
  }
  const findings = (await diagnoseCluster(cluster, rules.nodeName))
    .map(({ check, ok, ...words }): Finding => ({ check, status: ok ? "ok" : "error", ...words }));
  // The kernel's list costs the uplink nothing, and is there offline too.
  const programmed = await programmedIps();
  if (programmed.length || findings.some(isError)) return { findings, clusterIps: programmed };
  try {
    return { findings, clusterIps: await listClusterIps(openCluster(cluster, rules.nodeName)) };
  } catch (error) {
    return { findings: [...findings, failure("api-server", error, "Try again")], clusterIps: [] };
  }
}

async function listClusterIps(source: Source): Promise<string[]> {
  return (await source.list()).flatMap((each) => each.kind === "Service" ? each.clusterIPs : []);
}

async function programmedIps(): Promise<string[]> {
  if (!hasCapability("NET_ADMIN")) return [];
  try {
    const addresses: string[] = [];
    for (const family of FAMILIES) {
      for (const { key } of await new LinuxDataplane().readElements(family, CLUSTER_IPS)) {
        addresses.push(key);
      }
    }
    return addresses;
  } catch {
    // A kernel without nftables is a finding of its own.
    return [];
  }
}

function summarise(troubles: readonly Finding[]): string {
  if (!troubles.length) return "All is well.";
  const errors = troubles.filter(isError).length;
  return `${counted(errors, "error")} and ${counted(troubles.length - errors, "warning")}.`;
}
