/** What the agent tells of itself, so that a command need not be given its settings again. */
import { attempt } from "../async/mod.ts";
import type { Settings } from "../config/settings.ts";
import type { AgentView, FeatureStatus } from "../feature/view.ts";
import { readHost } from "../linux/net/host_addresses.ts";
import type { Finding } from "../log/finding.ts";
import { type RecentWarning, recentWarnings } from "../log/recent.ts";
import { type ClusterFacts, factsOf } from "../setup/cluster_facts.ts";

export interface SelfReport {
  /** Those in effect, which a refused edit of the file is not. */
  readonly settings: Settings;
  /** Where its relative paths start. */
  readonly folder: string;
  /** Absent in a run from source. */
  readonly build?: unknown;
  readonly upSeconds: number;
  /** Absent until it has Services. */
  readonly facts?: ClusterFacts;
  readonly features: FeatureStatus;
  readonly warnings: readonly RecentWarning[];
}

/** What a command's own flags put in place of the agent's settings. */
export interface SourceTrial {
  readonly node: string;
  readonly master?: string;
  readonly apiServers: readonly string[];
}

export function selfOf({ settings, ruleset }: AgentView, features: FeatureStatus): SelfReport {
  return {
    settings,
    folder: attempt(() => Deno.cwd()) ?? "/",
    build: (globalThis as { EDGEPROXY_BUILD?: unknown }).EDGEPROXY_BUILD,
    upSeconds: Math.round(performance.now() / 1000),
    facts: ruleset && factsOf(ruleset.state, settings.rules.nodeName, readHost().addresses),
    features,
    warnings: recentWarnings(),
  };
}

/**
 * Only the agent has its own user, files, sandbox and environment. And root must not run a
 * credential plugin on the word of a less privileged process.
 */
export async function trySource(
  { settings, source }: AgentView,
  { node, master, apiServers }: SourceTrial,
): Promise<Finding[]> {
  if (settings.manifests && !master && !apiServers.length) {
    const check = "manifests";
    return source?.error
      ? [{
        check,
        status: "error",
        message: source.error,
        fix: "The agent reads it again when it changes",
      }]
      : [{ check, status: "ok", message: `${settings.manifests} is valid` }];
  }
  const { checkCluster } = await import("../sources/cluster/check.ts");
  return await checkCluster({ ...settings.cluster, master, apiServers }, node);
}
