/** What the agent tells of itself, so that a command need not be given its settings again. */
import type { Announcement } from "../../rules/inspect/mod.ts";
import type { Settings } from "../config/settings.ts";
import { attempt } from "../async/mod.ts";
import { readHost } from "../kernel/host_addresses.ts";
import { type RecentWarning, recentWarnings } from "../log/recent.ts";
import { type ClusterFacts, factsOf } from "../setup/facts.ts";
import type { Finding } from "../sources/cluster/diagnose.ts";
import type { AgentView } from "./view.ts";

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
  readonly announced?: readonly Announcement[];
  readonly warnings: readonly RecentWarning[];
}

/** What a command's own flags put in place of the agent's settings. */
export interface SourceTrial {
  readonly node: string;
  readonly master?: string;
  readonly apiServers: readonly string[];
}

export function selfOf({ settings, ruleset, announced }: AgentView): SelfReport {
  return {
    settings,
    folder: attempt(() => Deno.cwd()) ?? "/",
    build: (globalThis as { EDGEPROXY_BUILD?: unknown }).EDGEPROXY_BUILD,
    upSeconds: Math.round(performance.now() / 1000),
    facts: ruleset && factsOf(ruleset.state, settings.rules.nodeName, readHost().addresses),
    announced: announced?.(),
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
        ok: false,
        message: source.error,
        mend: "The agent reads it again when it changes",
      }]
      : [{ check, ok: true, message: `${settings.manifests} is valid` }];
  }
  const { diagnoseCluster } = await import("../sources/cluster/diagnose.ts");
  return await diagnoseCluster({ ...settings.cluster, master, apiServers }, node);
}
