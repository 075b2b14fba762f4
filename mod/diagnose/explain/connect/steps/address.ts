/** Whether clients on the LAN find a load balancer or external IP. The node never has to ask. */
import { FRONTEND_NAMES, type FrontendReport, listed } from "../../../../../rules/diagnose/mod.ts";
import { familyOf } from "../../../../../rules/model/mod.ts";
import { describeVip } from "../../../../../rules/vip/status.ts";
import { isProxied, listNeighbours } from "../../../../linux/net/neighbours.ts";
import { hasArpListener } from "../../../../linux/sockets/listeners.ts";
import { interfaceSysctl } from "../../../../linux/sysctl.ts";
import type { Host, Lan } from "../host.ts";
import type { Path } from "../path.ts";
import type { Check } from "../report.ts";
import { askingProtocol, whoHas } from "../who_has.ts";

const step = "address";
const MOST_ADDRESSES = 16;

export async function checkAddresses(path: Path): Promise<Check[]> {
  const doors = path.doors.filter(({ address }) => address);
  const checks = await Promise.all(
    doors.slice(0, MOST_ADDRESSES).map((door) => checkAddress(path, door, door.address!)),
  );
  const rest = doors.length - MOST_ADDRESSES;
  const text = `${rest} more addresses are not asked for. Give one as the target.`;
  return rest > 0 ? [...checks, { step, result: "untried", text }] : checks;
}

async function checkAddress(path: Path, door: FrontendReport, address: string): Promise<Check> {
  const { host, service, trace } = path;
  const lan = host.lanOf(address);
  const client = trace.connection.from === "node" ? undefined : trace.connection.from;
  const title = `the ${FRONTEND_NAMES[door.type]} ${address}`;
  if (!lan) {
    const text = `No subnet of this node's has ${title}, so a router has to bring it here.`;
    return { step, result: "untried", text };
  }
  const question = `${askingProtocol(address)} for ${title} on ${lan.link.name}`;
  const isOurs = answersItself(host, lan, address);
  const holders = await whoHas(host, lan.link, lan.source, address);
  const others = holders?.macs.map((mac) => stationName(lan, mac, address)) ?? [];
  const announcement = service?.announced?.find((each) => each.address === address);
  const fix = announcement?.problem && `${announcement.problem.message}.`;

  if (others.length + Number(isOurs) > 1) {
    return {
      step,
      result: "doubtful",
      evidence: "seen",
      text: `${listed([...isOurs ? ["This node"] : [], ...others])} all answer ${question}.`,
      fix: fix ?? "Unless these are one host, take the address from all but one.",
    };
  }
  if (isOurs) {
    const text = `This node answers ${question}.`;
    const isDeadEnd = trace.connection.from === "node" && door.policy === "Local" &&
      !door.endpoints.some(({ inUse }) => inUse);
    if (!isDeadEnd) return { step, result: "passed", evidence: "inferred", text };
    return {
      step,
      result: "failed",
      evidence: "inferred",
      text: `${text} It has no endpoint, so externalTrafficPolicy Local drops the LAN's clients.`,
      fix: `Run a ready pod of ${trace.service} on this node, or move the address to one that has.`,
    };
  }
  if (!holders) {
    const text = host.hasNetAdmin || host.hasNetRaw
      ? `This node cannot ask by ${question}. Ask from another host, with arping or ndisc6.`
      : `To ask by ${question} takes NET_RAW or NET_ADMIN.`;
    return { step, result: "untried", text };
  }
  if (others.length) {
    const text = `${others[0]} answers ${question}`;
    return announcement?.problem?.reason === "AddressInUse"
      ? { step, result: "failed", evidence: "seen", text: `${text}, and is no node.`, fix }
      : {
        step,
        result: "passed",
        evidence: "seen",
        text: `${text}, so the LAN's clients go there. It must be a node: run this there too.`,
      };
  }

  const text = `Nothing answers ${question}, so no client on that LAN reaches it. ` +
    "This node and its pods do, since their packets are translated first.";
  // What this node asks is not heard by its own programs.
  const unless = !announcement && !service?.unannounced && hasArpListener(lan.link.index)
    ? "a program on this node, such as MetalLB's speaker, answers other hosts"
    : client && !host.isOwn(client) && host.routeTo(client)?.link !== lan.link &&
        !host.routeTo(client)?.gateway
    ? `${client}, on another of its links, has this node as its router`
    : undefined;
  return {
    step,
    result: unless ? "doubtful" : "failed",
    evidence: "seen",
    text: unless ? `${text} That is no fault if ${unless}.` : text,
    fix: fix ??
      (announcement
        ? `${describeVip(announcement)}: see edgeproxy status on each node.`
        : service?.unannounced
        ? `It is not announced, as ${service.unannounced}.`
        : "Have the nodes hold it, as the load balancer IP of a Service with loadBalancerClass " +
          `edgeproxy/lan and --announce, or add it to ${lan.link.name} on one node.`),
  };
}

function answersItself(host: Host, { link }: Lan, address: string): boolean {
  if (isProxied({ index: link.index, address })) return true;
  if (familyOf(address) === "ip6") return host.has(link, address);
  // Unlike NDP, ARP answers on every interface for the addresses of all, unless told not to.
  const ignores = Math.max(
    ...["all", link.name].map((name) =>
      host.setting(interfaceSysctl("ipv4", name, "arp_ignore")) ?? 0
    ),
  );
  return host.has(link, address) || host.isOwn(address) && ![1, 2, 8].includes(ignores);
}

function stationName({ link }: Lan, mac: string, asked: string): string {
  const known = listNeighbours(link.index).find((each) =>
    each.mac === mac && each.address !== asked && familyOf(each.address) === familyOf(asked)
  );
  return known ? `${mac} (${known.address})` : mac;
}
