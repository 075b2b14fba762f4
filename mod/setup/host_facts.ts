/** Reads the facts about the host that the steps of `setup` and the checks of `doctor` share. */
import { anyContains, type Family, inFamily, parseAddress } from "../../rules/model/mod.ts";
import type { Settings } from "../config/settings.ts";
import { type Link, listLinks } from "../linux/net/links.ts";
import { interfaceSysctl, KernelFiles, sysctlPath } from "../linux/sysctl.ts";
import type { ClusterFacts } from "./cluster_facts.ts";
import { requireLinux } from "./versions.ts";

const USUAL_BRIDGES = ["cni0", "cbr0", "kube-bridge", "weave"];
const CNI_FOLDERS = ["/etc/cni/net.d", "/var/lib/rancher/k3s/agent/etc/cni/net.d"];
const BRIDGING_PLUGIN = /"type"\s*:\s*"(?:bridge|flannel|weave-net)"/;

export interface HostFacts {
  readonly settings: Settings;
  readonly files: KernelFiles;
  readonly families: Family[];
  readonly links: readonly Link[];
  /** The bridge or CNI file that shows that pods are bridged. It is absent if they are not. */
  readonly bridgedBy?: string;
}

/** Tests pass `sysRoot`, a folder with fakes of /proc, /sys, /dev, /lib/modules and /etc/cni. */
export function readHostFacts(settings: Settings, sysRoot?: string): HostFacts {
  requireLinux();
  const files = new KernelFiles(sysRoot);
  const links = listLinks();
  const bridgedBy = bridgingEvidence(settings, links, files);
  return { settings, files, families: hostFamilies(files), links, bridgedBy };
}

/**
 * This does not go by the host's addresses, since the agent may start before the network is up.
 * Linux always has IPv4, and IPv4 rules are harmless on a host with no IPv4 address.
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

/** The families in which this node must forward, judging by the pod ranges and the endpoints. */
export function forwardedFamilies(
  { settings, families }: { readonly settings: Settings; readonly families: readonly Family[] },
  { podCidrs, endpoints }: ClusterFacts,
): Family[] {
  const signs = [...settings.clusterCidrs, ...podCidrs, ...endpoints.map(({ address }) => address)];
  return families.filter((family) => inFamily(family, signs).length);
}

export function podBridges(settings: Settings, links: readonly Link[]): Link[] {
  const bridges = links.filter(({ kind }) => kind === "bridge");
  if (!bridges.length) return [];
  const inPodRange = Deno.networkInterfaces()
    .filter(({ address }) => anyContains(settings.clusterCidrs, parseAddress(address) ?? "::"))
    .map(({ name }) => name);
  const names = [...USUAL_BRIDGES, ...inPodRange, configuredBridge(settings)];
  return bridges.filter(({ name }) => names.includes(name));
}

/**
 * Returns the bridge or CNI file that shows that pods share a Linux bridge, if any does. It matters
 * because nftables sees bridged traffic only through br_netfilter.
 */
function bridgingEvidence(
  settings: Settings,
  links: readonly Link[],
  files: KernelFiles,
): string | undefined {
  const [bridge] = podBridges(settings, links);
  if (bridge) return `bridge ${bridge.name}`;
  // At boot the bridge does not exist yet, since it is created for the first pod.
  const expected = configuredBridge(settings);
  if (expected && !links.some(({ name }) => name === expected)) return `bridge ${expected}`;
  return CNI_FOLDERS.map((folder) => activeCniFile(files, folder))
    .find((path) => path && BRIDGING_PLUGIN.test(files.read(path) ?? ""));
}

function configuredBridge({ rules: { podDetection } }: Settings): string | undefined {
  return podDetection.mode === "BridgeInterface" ? podDetection.name : undefined;
}

/** Container runtimes use the first file in name order, and ignore the rest. */
function activeCniFile(files: KernelFiles, folder: string): string | undefined {
  const first = files.list(folder).find((name) => /\.(?:conf|conflist|json)$/.test(name));
  return first && `${folder}/${first}`;
}
