import type { ClusterObject } from "../../rules/model/mod.ts";
import type { Settings } from "../config/settings.ts";
import type { Source } from "./source.ts";

/**
 * Loads only the source that is configured. `lastRun` gives the objects to use in place of a
 * manifest that is broken at start.
 */
export async function openSource(
  { manifests, cluster, rules: { nodeName } }: Settings,
  lastRun?: () => Iterable<ClusterObject> | undefined,
): Promise<Source> {
  if (manifests) {
    const { openManifests } = await import("./manifests/source.ts");
    return openManifests(manifests, nodeName, lastRun);
  }
  const { openCluster } = await import("./cluster/source.ts");
  return openCluster(cluster, nodeName);
}
