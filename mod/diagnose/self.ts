/**
 * What the agent reports about itself for `doctor`, `report` and other commands, so that they need
 * not be given its settings or credentials.
 */
import { attempt } from "../async/mod.ts";
import type { Settings } from "../config/settings.ts";
import type { AgentView, FeatureStatus } from "../feature/view.ts";
import { readHost } from "../linux/net/host_addresses.ts";
import type { Finding } from "../log/finding.ts";
import { type RecentWarning, recentWarnings } from "../log/recent.ts";
import { type ClusterFacts, factsOf } from "../setup/cluster_facts.ts";

export interface SelfReport extends FeatureStatus {
  /** The settings in effect, which differ from the file if the agent refused an edit of it. */
  readonly settings: Settings;
  /** The agent's working directory, against which its relative paths are resolved. */
  readonly folder: string;
  /** This is absent when the agent runs from source. */
  readonly build?: unknown;
  readonly upSeconds: number;
  /** This is absent until the agent has Services. */
  readonly facts?: ClusterFacts;
  readonly warnings: readonly RecentWarning[];
}

/** The values that a command's flags put in place of the agent's settings. */
interface SourceOverrides {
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
    facts: ruleset && factsOf(ruleset, readHost().addresses),
    ...features,
    warnings: recentWarnings(),
  };
}

/**
 * Checks the source on behalf of `doctor`. The agent does this because the result depends on its
 * user, files, sandbox and environment, and because root must not run a credential plugin that a
 * less privileged process names.
 */
export async function trySource(
  { settings, source }: AgentView,
  { node, master, apiServers }: SourceOverrides,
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
