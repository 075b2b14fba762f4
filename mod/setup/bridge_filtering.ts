/** Says which bridges pass their frames to netfilter, as br_netfilter decides it. */
import type { Family } from "../../rules/model/mod.ts";
import { kernelRelease } from "../linux/modules.ts";
import type { Link } from "../linux/net/links.ts";
import { bridgeFiltering, type KernelFiles, sysctlPath } from "../linux/sysctl.ts";
import { isAtLeast } from "./versions.ts";

/** The sysctl turns filtering on for every bridge, and a bridge's own option cannot turn it off. */
export function isFiltered(files: KernelFiles, link: Link, family: Family): boolean {
  const hostWide = files.readNumber(sysctlPath(bridgeFiltering(family)));
  // The sysctl is missing without br_netfilter, and the option then has no effect.
  return link.kind === "bridge" && hostWide !== undefined &&
    (hostWide !== 0 || link.filters.includes(family));
}

/**
 * A promiscuous bridge passes a copy of each frame up to the IP layer, which can route it back
 * through the same port. Since Linux 6.9, and in older kernels with that fix, the copy loses its
 * conntrack entry, so it is not masqueraded and its replies are not translated.
 */
export function mayRouteBack(files: KernelFiles, bridge: Link): boolean {
  return bridge.promiscuous && !isAtLeast(kernelRelease(files), "6.9");
}
