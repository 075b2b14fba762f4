/**
 * Renders the base chains, which netfilter's hooks call, and the chains that dispatch to frontends.
 * Those at `forward` are filter chains. The others are NAT chains, which see only the first packet
 * of a connection.
 */
import {
  type Family,
  hasNodePortsEverywhere,
  inFamily,
  LOOPBACK,
  type NodeContext,
} from "../../model/mod.ts";
import * as nft from "../json.ts";
import * as names from "../names.ts";
import type { ChainSpec, Hook, SetSpec } from "../parts.ts";
import { forwardFilter } from "./forward_filter.ts";
import { ordinaryChain, refuse } from "./frontend_rules.ts";
import { frontendKey, keyedByFrontend, type Scope, SCOPES } from "./maps.ts";
import { masqueradeMark } from "./masquerade.ts";
import { detectTakeover, noteYielded, unlessSuperseded, whileLeased } from "./precedence.ts";

/** Just ahead of kube-proxy's -100, because the first NAT chain to translate a connection wins. */
const DNAT_PRIORITY = -101;
const SNAT_PRIORITY = 99;
/** After all other DNAT chains, since another proxy may serve addresses that we do not. */
const LATE_PRIORITY = 1000;
const IS_TCP = nft.equals(nft.l4proto, nft.PROTOCOL_NUMBERS.tcp);

export function baseChains(family: Family, context: NodeContext): ChainSpec[] {
  const [services, unserved] = [servicesChain(family, context), unservedChain(family, context)];
  return [
    ...(["prerouting", "output"] as const).flatMap((name) => [
      earlyChain(name, family, services),
      lateChain(name, family, services, unserved),
    ]),
    postroutingChain(family, context),
    ...context.settings.nodePortAddresses.localhost ? [relayChain(family, context)] : [],
    ...context.dropsInvalid ? [forwardChain] : [],
    ...context.forwarding?.[family] === "services" ? [forwardFilter(context.bridges ?? [])] : [],
  ];
}

/** The relay listens on one port for all, so that a host-network pod can still bind a NodePort. */
function relayChain(family: Family, { settings: { relayPort } }: NodeContext): ChainSpec {
  const { rules, sets } = whileLeased([
    nft.equals(nft.daddr(family), LOOPBACK[family]),
    IS_TCP,
    nft.isIn(nft.dport, names.RELAYED_PORTS),
    nft.dnat(LOOPBACK[family], relayPort),
  ]);
  return {
    name: `localhost-to-${relayPort}`,
    build: () => ({
      hook: { name: "output", priority: DNAT_PRIORITY },
      rules,
      sets: [...sets, { name: names.RELAYED_PORTS, key: ["inet_service"] }],
    }),
  };
}

/** Drops invalid TCP segments. They are not translated back, so the client would send a reset. */
const forwardChain: ChainSpec = {
  name: "forward",
  build: () => ({
    hook: { name: "forward", priority: 0 },
    rules: [[nft.hasState("invalid"), IS_TCP, nft.drop]],
  }),
};

function earlyChain(name: Hook["name"], family: Family, services: ChainSpec): ChainSpec {
  const [leased, yielded] = [whileLeased([nft.goto(services.name)]), noteYielded(family)];
  return {
    name,
    build: () => ({
      hook: { name, priority: DNAT_PRIORITY },
      rules: [...leased.rules, ...yielded.rules],
      chains: [services],
      sets: [...leased.sets, ...yielded.sets],
    }),
  };
}

/** Does not test the lease, which may have begun since the packet passed the early chain. */
function lateChain(
  name: Hook["name"],
  family: Family,
  services: ChainSpec,
  unserved: ChainSpec,
): ChainSpec {
  const { rules, sets } = unlessSuperseded(family);
  return {
    name: `late-${name}`,
    build: () => ({
      hook: { name, priority: LATE_PRIORITY },
      rules: [...rules, [nft.jump(services.name)], [nft.goto(unserved.name)]],
      chains: [services, unserved],
      sets,
    }),
  };
}

function servicesChain(family: Family, context: NodeContext): ChainSpec {
  const ordinary = ordinaryChain(family, context);
  const counting = context.settings.serviceCounters;
  const dispatch = (scope: Scope, ...guard: nft.Statement[]): nft.Rule[] => {
    const key = frontendKey(family, scope);
    return [
      ...counting ? [[...guard, nft.isIn(key, names.COUNTER_SETS[scope])]] : [],
      [...guard, nft.vmap(key, names.VERDICT_MAPS[scope])],
    ];
  };
  const loopback = family === "ip" ? nft.prefix("127.0.0.0/8") : LOOPBACK.ip6;
  const servesNodePorts = hasNodePortsEverywhere(family, context)
    ? [nft.isOwn("daddr"), nft.differs(nft.daddr(family), loopback)]
    : [nft.isIn(nft.daddr(family), names.NODE_PORT_ADDRESSES)];
  return {
    name: "services",
    build: () => ({
      rules: [
        // ip daddr . meta l4proto . th dport vmap @frontends
        ...dispatch("address"),
        // ip daddr @cluster-ips goto cluster-ip/pick-8
        [nft.isIn(nft.daddr(family), names.CLUSTER_IPS), nft.goto(ordinary.name)],
        // ip daddr @node-port-addresses meta l4proto . th dport vmap @node-ports
        ...dispatch("nodePort", ...servesNodePorts),
      ],
      chains: [ordinary],
      sets: [
        addressSet(family, names.CLUSTER_IPS),
        addressSet(family, names.NODE_PORT_ADDRESSES),
        ...SCOPES.map((scope) =>
          keyedByFrontend(family, scope, names.VERDICT_MAPS[scope], "verdict")
        ),
        ...(counting ? SCOPES : []).map((scope) => ({
          ...keyedByFrontend(family, scope, names.COUNTER_SETS[scope]),
          counted: true,
        })),
      ],
    }),
  };
}

/** Stops untranslated Service traffic, which would leave by the default route or loop. */
function unservedChain(family: Family, context: NodeContext): ChainSpec {
  const unlessOwn = (match: nft.Statement, verdict: nft.Verdict): nft.Rule[] => [
    // The host may have a cluster IP itself, as it does with a node-local DNS cache.
    [match, nft.isOwn("daddr"), nft.accept],
    [match, verdict],
  ];
  return {
    name: "unserved",
    build: () => ({
      rules: [
        ...unlessOwn(nft.isIn(nft.daddr(family), names.CLUSTER_IPS), nft.goto(refuse.name)),
        ...inFamily(family, context.serviceCIDRs)
          .flatMap((cidr) => unlessOwn(nft.equals(nft.daddr(family), nft.prefix(cidr)), nft.drop)),
      ],
      chains: [refuse],
      sets: [addressSet(family, names.CLUSTER_IPS)],
    }),
  };
}

function postroutingChain(family: Family, context: NodeContext): ChainSpec {
  const bit = masqueradeMark(context);
  // Without random ports, two connections that start together can be given the same source port.
  const masquerade: nft.Statement = { masquerade: { flags: ["fully-random"] } };
  const address = nft.addressType(family);
  const takeover = detectTakeover(family);
  return {
    name: "postrouting",
    build: () => ({
      hook: { name: "postrouting", priority: SNAT_PRIORITY },
      rules: [
        ...takeover.rules,
        // The bit is cleared, or a tunnel's outer packet would inherit it and be masqueraded too.
        [
          nft.differs({ "&": [nft.mark, bit] }, 0),
          nft.setMark({ "^": [nft.mark, bit] }),
          masquerade,
        ],
        // ct status dnat  ip saddr . ip daddr @hairpins  masquerade
        [
          nft.wasTranslated,
          nft.isIn(nft.concat(nft.saddr(family), nft.daddr(family)), names.HAIRPINS),
          masquerade,
        ],
      ],
      sets: [...takeover.sets, { name: names.HAIRPINS, key: [address, address] }],
    }),
  };
}

function addressSet(family: Family, name: string): SetSpec {
  return { name, key: [nft.addressType(family)] };
}
