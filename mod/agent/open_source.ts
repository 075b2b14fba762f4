import type { ClusterObject } from "../../rules/model.ts";
import type { Settings } from "../config/settings.ts";
import type { Source } from "../sources/source.ts";

/** `lastRun` stands in for a manifest that is broken at start. */
export async function openSource(
  { manifests, cluster, rules: { nodeName } }: Settings,
  lastRun?: () => Iterable<ClusterObject> | undefined,
): Promise<Source> {
  if (manifests) {
    const { openManifests } = await import("../sources/manifests/manifest_source.ts");
    return openManifests(manifests, nodeName, lastRun);
  }
  const { openCluster } = await import("../sources/cluster/cluster_source.ts");
  return openCluster(cluster, nodeName);
}
