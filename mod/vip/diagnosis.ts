/** The VIPs' lines in `status`, and `doctor`'s checks of what `--announce` needs on the node. */
import { ago, listed } from "../../rules/diagnose/words.ts";
import { distinct, familyOf, lanOf } from "../../rules/model/mod.ts";
import { describeVip, type VipStatus } from "../../rules/vip/status.ts";
import type { StatusField } from "../feature/feature.ts";
import type { FeatureStatus } from "../feature/view.ts";
import { hasCapability } from "../linux/capabilities.ts";
import { readHost } from "../linux/net/host_addresses.ts";
import { PacketSocket } from "../linux/sockets/packet.ts";
import { IPV6_FORWARDING, type KernelFiles, sysctlPath } from "../linux/sysctl.ts";
import { failure, type Finding } from "../log/finding.ts";
import type { HostFacts } from "../setup/host_facts.ts";
import { GRANT_NET_RAW } from "./obstacles.ts";

const check = "announce";

export function statusFields(status: FeatureStatus): StatusField[] {
  const { announced, drainedSince, vipPriorityLowered: lowered = [] } = status;
  const agoFrom = (time: string): string => ago(Math.max(0, Date.now() - Date.parse(time)) / 1000);
  const describe = (
    vip: VipStatus,
  ): string[] => [
    describeVip(vip),
    ...vip.since ? [`since ${agoFrom(vip.since)}, when ${vip.reason}`] : [],
  ];
  return [
    ["Announced", announced?.flatMap(describe)],
    [
      "Drained",
      drainedSince ? [`${agoFrom(drainedSince)}. To undo: edgeproxy drain --undo`] : undefined,
    ],
    ["VIP priority", lowered.length ? [`lowered, since ${listed(lowered)}`] : undefined],
  ];
}

/** Includes the agent's own problems, since only it knows its privileges and the LAN's state. */
export function checkNode(host: HostFacts, { announced = [] }: FeatureStatus): Finding[] {
  return [...checkInterfaces(host), ...checkVips(announced, host.files)];
}

function checkInterfaces(host: HostFacts): Finding[] {
  const { announce } = host.settings.rules;
  if (!announce) return [];
  const { subnets } = lanOf(announce, readHost(host.families));
  const names = new Set(subnets.map((subnet) => subnet.interface));
  const links = host.links.filter(({ name }) => names.has(name));
  if (!links.length) {
    const [other] = lanOf({ ...announce, interfaces: [] }, readHost(host.families)).subnets;
    return [{
      check,
      status: "error",
      message: "VIPs need an Ethernet interface with an address in a subnet, and none is selected",
      fix: other
        ? `Add the LAN's interface to announceInterfaces, such as ${other.interface}`
        : "Give the node an address on the LAN, with the subnet's prefix length",
    }];
  }
  const where = subnets.map(({ cidr, interface: name }) => `${cidr} on ${name}`).join(", ");
  return [
    { check, status: "ok", message: `VIPs can be announced in ${where}` },
    checkSockets(links[0].index),
  ];
}

/** Checks the VIPs that a running agent reports. */
function checkVips(announced: readonly VipStatus[], files: KernelFiles): Finding[] {
  const problems = distinct(announced.flatMap(({ problem }) => problem?.message ?? []));
  const findings = problems.map((message): Finding => ({ check, status: "error", message }));
  const hasIpv6 = announced.some(({ address }) => familyOf(address) === "ip6");
  if (!hasIpv6 || files.readNumber(sysctlPath(IPV6_FORWARDING))) return findings;
  return [...findings, {
    check,
    status: "warning",
    message: "IPv6 forwarding is off, so an IPv6 VIP reaches only endpoints on the host itself",
    fix: "Put the endpoints' IPv6 range in clusterCIDR, and run `edgeproxy setup`",
  }];
}

function checkSockets(index: number): Finding {
  if (!hasCapability("NET_RAW")) {
    const message = "Announcing VIPs needs CAP_NET_RAW, which this process lacks";
    return {
      check,
      status: "error",
      message,
      fix: `Run as root. For the agent: ${GRANT_NET_RAW}`,
    };
  }
  try {
    new PacketSocket(index, "neighbours")[Symbol.dispose]();
    return { check, status: "ok", message: "The kernel has packet sockets" };
  } catch (error) {
    return failure(check, error, `Load the module af_packet (CONFIG_PACKET). ${GRANT_NET_RAW}`);
  }
}
