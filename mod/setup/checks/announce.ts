/** What `--announce` needs of the node. */
import type { Announcement } from "../../../rules/inspect/mod.ts";
import { distinct, familyOf, lanOf } from "../../../rules/model/mod.ts";
import { hasCapability } from "../../kernel/capabilities.ts";
import { readHost } from "../../kernel/host_addresses.ts";
import { PacketSocket } from "../../kernel/packet_socket.ts";
import {
  interfaceSysctl,
  IPV6_FORWARDING,
  type KernelFiles,
  sysctlPath,
} from "../../kernel/sysctl.ts";
import { failure, type Finding } from "../finding.ts";
import type { Survey } from "../survey.ts";

export const GRANT_NET_RAW = "Allow it NET_RAW and packet sockets, with the kustomize component " +
  "announce or the systemd drop-in announce.conf";

const check = "announce";
const NEVER_ANSWER = 8;

export function checkAnnouncing(host: Survey): Finding[] {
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
      message: "No interface that may announce is an Ethernet one with an address in a subnet",
      mend: other
        ? `Add the LAN's to announceInterfaces, such as ${other.interface}`
        : "Give the node an address on the LAN, with the subnet's prefix length",
    }];
  }
  const where = subnets.map(({ cidr, interface: name }) => `${cidr} on ${name}`).join(", ");
  return [
    { check, status: "ok", message: `Addresses can be announced in ${where}` },
    checkSockets(links[0].index),
    ...links.flatMap(({ name }) => checkArp(host, name)),
  ];
}

/** Of the addresses that a running agent reports. */
export function checkAnnounced(announced: readonly Announcement[], files: KernelFiles): Finding[] {
  const problems = distinct(announced.flatMap(({ problem }) => problem?.message ?? []));
  const findings = problems.map((message): Finding => ({ check, status: "error", message }));
  const hasIpv6 = announced.some(({ address }) => familyOf(address) === "ip6");
  if (!hasIpv6 || files.readNumber(sysctlPath(IPV6_FORWARDING))) return findings;
  return [...findings, {
    check,
    status: "warning",
    message: "IPv6 forwarding is off, so an IPv6 address reaches only endpoints on the host itself",
    mend: "Put the endpoints' IPv6 range in clusterCIDR, and run `edgeproxy setup`",
  }];
}

function checkSockets(index: number): Finding {
  if (!hasCapability("NET_RAW")) {
    const message = "Announcing takes CAP_NET_RAW, which this process lacks";
    return {
      check,
      status: "error",
      message,
      mend: `Run as root. For the agent: ${GRANT_NET_RAW}`,
    };
  }
  try {
    new PacketSocket(index, "claims")[Symbol.dispose]();
    return { check, status: "ok", message: "The kernel has packet sockets" };
  } catch (error) {
    return failure(check, error, `Load the module af_packet (CONFIG_PACKET). ${GRANT_NET_RAW}`);
  }
}

function checkArp({ files }: Survey, link: string): Finding[] {
  const names = ["all", link].map((each) => interfaceSysctl("ipv4", each, "arp_ignore"))
    .filter((name) => files.readNumber(sysctlPath(name)) === NEVER_ANSWER);
  return names.length
    ? [{
      check,
      status: "error",
      message: `The kernel answers no ARP request on ${link}`,
      mend: "Let it, and keep that in /etc/sysctl.d",
      commands: names.map((name) => `sysctl -w ${name}=1`),
    }]
    : [];
}
