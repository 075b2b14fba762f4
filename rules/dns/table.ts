/**
 * Renders the DNS fallback's table. It has one of two forms: while the cluster's DNS answers it only
 * tells the agent that queries are being made, and otherwise it redirects them to the agent.
 */
import { type Family, familyOf, inFamily, type NodeContext } from "../model/mod.ts";
import * as nft from "../nft/json.ts";
import {
  type ChainBody,
  commandsOf,
  DNS_TABLE,
  dynamicSet,
  flagSet,
  type Hook,
  LEASE,
  leaseElement,
  podSigns,
  replaceTable,
  whileLeased,
} from "../nft/mod.ts";
import { DNS_PORT } from "./service.ts";

/** The redirect ends this long after the agent last renewed it. */
export const REDIRECT_SECONDS = 8;
/** The kernel tells the agent of at most one query in this time. */
export const NOTICE_SECONDS = 4;

/** nft calls this priority `raw`. A packet's zone must be chosen before conntrack sees it. */
const BEFORE_CONNTRACK = -300;
/** Just ahead of the Services' rules, because the first NAT chain to translate a connection wins. */
const DNAT_PRIORITY = -102;
const [NOTICED, CLIENTS] = ["noticed", "clients"];
/** The datagrams that the agent takes from one address. */
const CLIENT_RATE = { perSecond: 15_000, whenOverloaded: 500, burst: 1000 };
const MOST_CLIENTS = 4096;
const ENTRY_HOOKS = ["prerouting", "output"] as const;
const PROTOCOLS = [nft.PROTOCOL_NUMBERS.udp, nft.PROTOCOL_NUMBERS.tcp];
/**
 * The interfaces on which Calico, Cilium, the bridge plugin, kube-router, Docker and Podman attach
 * containers. Some of those do not take their addresses from the Node's pod ranges.
 */
const POD_INTERFACES = ["cali*", "lxc*", "cni*", "kube-bridge", "docker0", "podman*"];

export interface Redirect {
  /** The DNS Service's cluster IP. */
  readonly clusterIP: string;
  /** The host's address at which the agent listens. */
  readonly address: string;
  readonly port: number;
  /** Any one of these identifies a pod's packet. */
  readonly podSigns: readonly nft.Sides[];
  /** The agent cannot keep up with the usual rate limit, so a lower one applies. */
  readonly isOverloaded?: boolean;
}

export function redirectingPodSigns(family: Family, context: NodeContext): nft.Sides[] {
  const configured = podSigns(family, context);
  if (configured.length) return configured;
  return [
    ...inFamily(family, context.podCIDRs)
      .map((cidr): nft.Sides => [nft.saddr(family), nft.prefix(cidr)]),
    ...POD_INTERFACES.map((name): nft.Sides => [nft.iifname, name]),
  ];
}

/**
 * These are filter chains, which cost every packet one comparison. A NAT chain sees only the first
 * packet of a flow, and would miss a client that keeps its socket open.
 */
export function noticeTable(clusterIP: string, group: number): nft.Command[] {
  const rule = [
    ...isQuery(clusterIP),
    nft.isNotIn(nft.etherType, NOTICED),
    nft.update(NOTICED, nft.etherType, NOTICE_SECONDS),
    { log: { group } },
  ];
  return replaceTable(
    familyOf(clusterIP),
    DNS_TABLE,
    ENTRY_HOOKS.map((name) => [name, {
      hook: { name, priority: DNAT_PRIORITY, type: "filter" },
      rules: [rule],
      sets: [flagSet(NOTICED)],
    }]),
  );
}

/**
 * While the lease lasts, queries are tracked in a conntrack zone of their own. A socket that stays
 * open thus has one entry that leads to the cluster's DNS and one that leads to the agent, and it
 * changes between them as the lease comes and goes. Plain DNAT would leave a busy socket with a
 * dead agent for ever. The zone's number is the port, so no entry leads to a former port.
 */
export function redirectTable(redirect: Redirect): nft.Command[] {
  const { clusterIP, address, port, podSigns, isOverloaded } = redirect;
  const rate = isOverloaded ? CLIENT_RATE.whenOverloaded : CLIENT_RATE.perSecond;
  const family = familyOf(clusterIP);
  const eachProtocol = (...rule: nft.Statement[]): nft.Rule[] =>
    PROTOCOLS.map((number) => [nft.equals(nft.l4proto, number), ...rule]);
  const isInZone = nft.equals(nft.zone, port);
  const isToAgent = [nft.equals(nft.daddr(family), address), nft.equals(nft.dport, port)];
  const choosing = (name: Hook["name"], next: string): [string, ChainBody] => {
    const { rules, sets } = whileLeased([nft.goto(next)]);
    const hook = { name, priority: BEFORE_CONNTRACK, type: "filter" } as const;
    return [`zone-${name}`, {
      hook,
      sets,
      rules: rules.map((rule) => [...isQuery(clusterIP), ...rule]),
    }];
  };
  const chains: [string, ChainBody][] = [
    choosing("prerouting", "from-pods"),
    choosing("output", "set-zone"),
    ["from-pods", { rules: podSigns.map((sign) => [nft.equals(...sign), nft.goto("set-zone")]) }],
    ["set-zone", { rules: [[nft.setZone(port)]] }],
    ...ENTRY_HOOKS.map((name): [string, ChainBody] => [name, {
      hook: { name, priority: DNAT_PRIORITY },
      rules: eachProtocol(...isQuery(clusterIP), isInZone, nft.dnat(address, port)),
    }]),
    // The agent listens on an address that the LAN can reach, and must not be its resolver.
    ["input", {
      hook: { name: "input", priority: 0 },
      rules: [
        [...isToAgent, isInZone, nft.goto("limit-rate")],
        ...eachProtocol(...isToAgent, nft.drop),
      ],
    }],
    // The kernel drops a flood, so that it cannot fill the socket's queue and starve other clients.
    ["limit-rate", {
      rules: [[
        nft.equals(nft.l4proto, nft.PROTOCOL_NUMBERS.udp),
        nft.exceedsRate(CLIENTS, nft.saddr(family), rate, CLIENT_RATE.burst),
        { counter: null },
        nft.drop,
      ]],
      sets: [dynamicSet(CLIENTS, [nft.addressType(family)], MOST_CLIENTS)],
    }],
  ];
  return [...replaceTable(family, DNS_TABLE, chains), ...redirectLease(family, REDIRECT_SECONDS)];
}

/** Makes the redirect last for `seconds` from now, or ends it for zero. */
export function redirectLease(family: Family, seconds: number): nft.Command[] {
  const add = seconds ? [leaseElement(family, seconds)] : [];
  return commandsOf({ family, table: DNS_TABLE, flushSets: [LEASE], add });
}

function isQuery(clusterIP: string): nft.Statement[] {
  return [nft.equals(nft.daddr(familyOf(clusterIP)), clusterIP), nft.equals(nft.dport, DNS_PORT)];
}
