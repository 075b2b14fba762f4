/**
 * The `address` step: does exactly one host answer ARP or NDP for a load balancer IP or external
 * IP? The node's own connections cannot show this, since they are translated before any lookup.
 */
import { FRONTEND_NAMES, type FrontendReport, listed } from "../../../../../rules/diagnose/mod.ts";
import { familyOf } from "../../../../../rules/model/mod.ts";
import { describeVip } from "../../../../../rules/vip/status.ts";
import { isProxied, listNeighbours } from "../../../../linux/net/neighbours.ts";
import { hasArpListener } from "../../../../linux/sockets/listeners.ts";
import { interfaceSysctl } from "../../../../linux/sysctl.ts";
import type { HostInspector, Lan } from "../host_inspector.ts";
import { neighbourProtocol, whoHas } from "../neighbours.ts";
import type { Path } from "../path.ts";
import type { Check } from "../report.ts";

const step = "address";
const MOST_ADDRESSES = 16;

export async function checkAddresses(path: Path): Promise<Check[]> {
  const all = path.frontends.filter(({ address }) => address);
  // Of a fleet's addresses, those at this site are the ones that can be checked.
  const { near = [], far = [] } = Object.groupBy(
    all,
    ({ address }) => path.host.lanOf(address!) ? "near" : "far",
  );
  const frontends = all.length > MOST_ADDRESSES ? [...near, ...far] : all;
  const checks = await Promise.all(
    frontends.slice(0, MOST_ADDRESSES).map((frontend) =>
      checkAddress(path, frontend, frontend.address!)
    ),
  );
  const rest = frontends.length - MOST_ADDRESSES;
  const text = `${rest} more addresses were not checked. Give one as the target.`;
  return rest > 0 ? [...checks, { step, result: "untried", text }] : checks;
}

async function checkAddress(path: Path, frontend: FrontendReport, address: string): Promise<Check> {
  const { host, service, trace } = path;
  const lan = host.lanOf(address);
  const client = trace.connection.from === "node" ? undefined : trace.connection.from;
  const title = `the ${FRONTEND_NAMES[frontend.type]} ${address}`;
  if (!lan) {
    const text = `None of this node's subnets contains ${title}, so it must be routed here.`;
    return { step, result: "untried", text };
  }
  const question = `${neighbourProtocol(address)} for ${title} on ${lan.link.name}`;
  const vip = service?.announced?.find((each) => each.address === address);
  // The active node does not answer its own request, so only its agent can tell that it is active.
  const isOurs = vip && vip.state !== "blocked"
    ? vip.state === "held"
    : answersItself(host, lan, address);
  const responders = await whoHas(host, lan.link, lan.source, address);
  const others = responders?.macs.map((mac) => responderName(lan, mac, address)) ?? [];
  const fix = vip?.problem && `${vip.problem.message}.`;

  if (others.length + Number(isOurs) > 1) {
    return {
      step,
      result: "doubtful",
      evidence: "seen",
      text: `${listed([...isOurs ? ["This node"] : [], ...others])} all answer ${question}.`,
      fix: fix ?? "Unless these are one host, remove the address from all but one.",
    };
  }
  if (isOurs) {
    const text = `This node answers ${question}.`;
    const dropsClients = (trace.connection.from === "node" || trace.outcome === "elsewhere") &&
      frontend.policy === "Local" &&
      !frontend.endpoints.some(({ inUse }) => inUse);
    if (!dropsClients) return { step, result: "passed", evidence: "inferred", text };
    return {
      step,
      result: "failed",
      evidence: "inferred",
      text: `${text} It has no endpoint, so externalTrafficPolicy Local drops the LAN's clients.`,
      fix: `Run a ready pod of ${trace.service} on this node, or move the address to another node.`,
    };
  }
  if (!responders) {
    const text = host.hasNetAdmin || host.hasNetRaw
      ? `This node cannot send ${question}. Try from another host, with arping or ndisc6.`
      : `Sending ${question} needs NET_RAW or NET_ADMIN.`;
    return { step, result: "untried", text };
  }
  if (others.length) {
    const text = `${others[0]} answers ${question}`;
    return vip?.problem?.reason === "AddressInUse"
      ? { step, result: "failed", evidence: "seen", text: `${text}, and is not a node.`, fix }
      : {
        step,
        result: "passed",
        evidence: "seen",
        text: `${text}, so the LAN's clients go there. It must be a node: run this there too.`,
      };
  }

  const text = `Nothing answers ${question}, so no client on that LAN reaches it. ` +
    "This node and its pods do, since their packets are translated first.";
  const mayBeActive = trace.origin.type !== "agent" && frontend.type === "loadBalancer" &&
    path.settings.rules.announce && !service?.unannounced;
  // Programs on this node do not receive the requests that it sends, so they would not have
  // answered.
  const unless = mayBeActive
    ? "this node is still active for it, which only a running agent can tell"
    : !vip && !service?.unannounced && hasArpListener(lan.link.index)
    ? "a program on this node, such as MetalLB's speaker, answers other hosts"
    : client && !host.isOwn(client) && host.routeTo(client)?.link !== lan.link &&
        !host.routeTo(client)?.gateway
    ? `${client}, on another of its links, has this node as its router`
    : undefined;
  return {
    step,
    result: unless ? "doubtful" : "failed",
    evidence: "seen",
    text: unless ? `${text} That is harmless if ${unless}.` : text,
    fix: fix ??
      (vip
        ? `${describeVip(vip)}: see edgeproxy status on each node.`
        : service?.unannounced
        ? `It is not announced, as ${service.unannounced}.`
        : "Make it a VIP, as the load balancer IP of a Service with loadBalancerClass " +
          `edgeproxy/lan and --announce, or add it to ${lan.link.name} on one node.`),
  };
}

function answersItself(host: HostInspector, { link }: Lan, address: string): boolean {
  if (isProxied({ index: link.index, address })) return true;
  if (familyOf(address) === "ip6") return host.hasAddress(link, address);
  // Unlike NDP, ARP answers on every interface for any of the host's addresses, unless arp_ignore
  // forbids it.
  const ignores = Math.max(
    ...["all", link.name].map((name) =>
      host.sysctl(interfaceSysctl("ipv4", name, "arp_ignore")) ?? 0
    ),
  );
  return host.hasAddress(link, address) || host.isOwn(address) && ![1, 2, 8].includes(ignores);
}

function responderName({ link }: Lan, mac: string, asked: string): string {
  const known = listNeighbours(link.index).find((each) =>
    each.mac === mac && each.address !== asked && familyOf(each.address) === familyOf(asked)
  );
  return known ? `${mac} (${known.address})` : mac;
}
