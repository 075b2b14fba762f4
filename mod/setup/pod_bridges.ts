/** Whether pods share a Linux bridge, whose traffic nftables sees only through br_netfilter. */
import { anyContains, parseAddress } from "../../rules/model/mod.ts";
import type { Settings } from "../config/settings.ts";
import type { Link } from "../kernel/links.ts";
import type { KernelFiles } from "../kernel/sysctl.ts";

const USUAL_BRIDGES = ["cni0", "cbr0", "kube-bridge", "weave"];
const CNI_FOLDERS = ["/etc/cni/net.d", "/var/lib/rancher/k3s/agent/etc/cni/net.d"];
const BRIDGING_PLUGIN = /"type"\s*:\s*"(?:bridge|flannel|weave-net)"/;

export function podBridges(settings: Settings, links: readonly Link[]): Link[] {
  const bridges = links.filter(({ kind }) => kind === "bridge");
  if (!bridges.length) return [];
  const inPodRange = Deno.networkInterfaces()
    .filter(({ address }) => anyContains(settings.clusterCidrs, parseAddress(address) ?? "::"))
    .map(({ name }) => name);
  const names = [...USUAL_BRIDGES, ...inPodRange, configuredBridge(settings)];
  return bridges.filter(({ name }) => names.includes(name));
}

/** What shows that pods are bridged, or undefined where they are not. */
export function bridgingEvidence(
  settings: Settings,
  links: readonly Link[],
  files: KernelFiles,
): string | undefined {
  const [bridge] = podBridges(settings, links);
  if (bridge) return `bridge ${bridge.name}`;
  // At boot there is no bridge yet: the first pod makes it.
  const expected = configuredBridge(settings);
  if (expected && !links.some(({ name }) => name === expected)) return `bridge ${expected}`;
  return CNI_FOLDERS.map((folder) => activeCniFile(files, folder))
    .find((path) => path && BRIDGING_PLUGIN.test(files.read(path) ?? ""));
}

function configuredBridge({ rules: { podDetection } }: Settings): string | undefined {
  return podDetection.mode === "BridgeInterface" ? podDetection.name : undefined;
}

/** Runtimes use the first file by name, and ignore the rest. */
function activeCniFile(files: KernelFiles, folder: string): string | undefined {
  const first = files.list(folder).find((name) => /\.(?:conf|conflist|json)$/.test(name));
  return first && `${folder}/${first}`;
}
