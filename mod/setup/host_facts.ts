import { anyContains, type Family, inFamily, parseAddress } from "../../rules/model/mod.ts";
import type { Settings } from "../config/settings.ts";
import { type Link, listLinks } from "../linux/net/links.ts";
import { interfaceSysctl, KernelFiles, sysctlPath } from "../linux/sysctl.ts";
import type { ClusterFacts } from "./cluster_facts.ts";
import { requireLinux } from "./versions.ts";

/** What every step needs to know of the node. */
export interface HostFacts {
  readonly settings: Settings;
  readonly files: KernelFiles;
  readonly families: Family[];
  readonly links: readonly Link[];
  /** What shows that pods are bridged; absent where they are not. */
  readonly bridgedBy?: string;
}

/** `sysRoot` stands in for the root above /proc, /sys, /dev, /lib/modules and /etc/cni. */
export function readHostFacts(settings: Settings, sysRoot?: string): HostFacts {
  requireLinux();
  const files = new KernelFiles(sysRoot);
  const links = listLinks();
  const bridgedBy = bridgingEvidence(settings, links, files);
  return { settings, files, families: hostFamilies(files), links, bridgedBy };
}

/**
 * Addresses are no guide, since the agent may start before the network does. Linux cannot be
 * without IPv4, and IPv4 rules are harmless on a host that has no such address.
 */
export function hostFamilies(files: KernelFiles): Family[] {
  return lacksIpv6(files) ? ["ip"] : ["ip", "ip6"];
}

export function hasPodRange(settings: Settings, family: Family): boolean {
  return inFamily(family, settings.clusterCidrs).length > 0;
}

function lacksIpv6(files: KernelFiles): boolean {
  if (!files.exists("/proc/sys/net/ipv6")) return files.exists("/proc/sys/net/ipv4");
  const disabled = (link: string): boolean =>
    files.readNumber(sysctlPath(interfaceSysctl("ipv6", link, "disable_ipv6"))) === 1;
  return disabled("all") && files.list("/proc/sys/net/ipv6/conf").every(disabled);
}

/** Those in which this node must forward, as far as anything shows. */
export function forwardedFamilies(
  { settings, families }: { readonly settings: Settings; readonly families: readonly Family[] },
  { podCidrs, endpoints }: ClusterFacts,
): Family[] {
  const signs = [...settings.clusterCidrs, ...podCidrs, ...endpoints.map(({ address }) => address)];
  return families.filter((family) => inFamily(family, signs).length);
}

/** Whether pods share a Linux bridge, whose traffic nftables sees only through br_netfilter. */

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
