/**
 * Finds a bridge that loses outside clients' connections to other nodes. br_netfilter runs DNAT
 * while the frame is still in the bridge. If the new destination is routed by the same bridge, the
 * frame is then switched instead of routed, and a bridge never sends a frame back out of the port
 * that it came in by.
 */
import { type Family, FAMILY_NAMES } from "../../rules/model/mod.ts";
import type { Link } from "../linux/net/links.ts";
import { bridgeFiltering, sysctlPath } from "../linux/sysctl.ts";
import type { Finding } from "../log/finding.ts";
import { isFiltered, mayRouteBack } from "../setup/bridge_filtering.ts";
import { type HostFacts, podBridges } from "../setup/host_facts.ts";

type Host = Pick<HostFacts, "settings" | "files" | "links">;

/**
 * For an interface that both clients arrive on and endpoints on other hosts are routed by. The
 * finding is only a warning if the kernel may deliver the packets all the same.
 */
export function checkBridgedUplink(host: Host, link: Link, family: Family): Finding | undefined {
  const { files, links } = host;
  const hasClosedPort = links.some(({ master, hairpin }) => master === link.index && !hairpin);
  if (!isFiltered(files, link, family) || !hasClosedPort) return undefined;
  const isCertain = !mayRouteBack(files, link);
  return {
    check: "bridged-uplink",
    status: isCertain ? "error" : "warning",
    message: `br_netfilter filters ${FAMILY_NAMES[family]} on the bridge ${link.name}, so ` +
      `outside clients' connections to endpoints on other hosts ${isCertain ? "are" : "may be"} ` +
      "lost: after DNAT the bridge would have to send them back out of the port that they came " +
      "in by" + (link.promiscuous ? ". Promiscuous mode helps only on old kernels" : ""),
    ...remedy(host, link, family),
    families: [family],
  };
}

/** Hairpin mode is no remedy: an uplink would reflect broadcasts, and confuse the LAN's switch. */
function remedy(
  { settings, files, links }: Host,
  uplink: Link,
  family: Family,
): Pick<Finding, "fix" | "commands"> {
  if (podBridges(settings, links).includes(uplink)) {
    return {
      fix:
        `Pods on ${uplink.name} need that filtering, so give them a bridge without the uplink, ` +
        "or set the Services' externalTrafficPolicy to Local",
    };
  }
  const sysctl = bridgeFiltering(family);
  const isHostWide = files.readNumber(sysctlPath(sysctl)) !== 0;
  const set = ({ name }: Link, value: number): string =>
    `ip link set ${name} type bridge nf_call_${family}tables ${value}`;
  const others = links.filter((each) =>
    each.kind === "bridge" && each !== uplink && !each.filters.includes(family)
  );
  return {
    fix:
      `Unless a firewall must see what ${uplink.name} switches, filter only the other bridges, ` +
      "now and at each boot",
    commands: [
      ...isHostWide ? [...others.map((each) => set(each, 1)), `sysctl -w ${sysctl}=0`] : [],
      ...uplink.filters.includes(family) ? [set(uplink, 0)] : [],
    ],
  };
}
