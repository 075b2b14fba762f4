/**
 * The chains that every table has. All are NAT chains, which see only the first packet of a
 * connection: later packets meet no rule of ours.
 */
import { inFamily } from "./address.ts";
import { masqueradeMark } from "./clients.ts";
import { CLUSTER_IPS, frontendKey, HAIRPINS, keyedByFrontend } from "./keys.ts";
import { NODE_PORT_ADDRESSES, type Scope, VERDICT_MAPS } from "./keys.ts";
import type { Family } from "./model.ts";
import { COUNTER_SETS } from "./names.ts";
import * as nft from "./nft.ts";
import type { NodeContext } from "./node_context.ts";
import type { ChainSpec, Hook, SetSpec } from "./parts.ts";
import { ordinaryChain, refuse } from "./routes.ts";

/** One ahead of kube-proxy: the first NAT chain to translate a connection has the last word. */
const DNAT_PRIORITY = -101;
const SNAT_PRIORITY = 99;
/** After everyone's DNAT, since another proxy may serve addresses that we do not. */
const UNSERVED_PRIORITY = 1000;
const SCOPES: readonly Scope[] = ["address", "nodePort"];

export function hookChains(family: Family, context: NodeContext): ChainSpec[] {
  const [services, unserved] = [servicesChain(family, context), unservedChain(family, context)];
  return [
    ...(["prerouting", "output"] as const).flatMap((name) => [
      hooked(name, { name, priority: DNAT_PRIORITY }, services),
      hooked(`late-${name}`, { name, priority: UNSERVED_PRIORITY }, unserved),
    ]),
    postroutingChain(family, context),
  ];
}

function hooked(name: string, hook: Hook, next: ChainSpec): ChainSpec {
  return { name, build: () => ({ hook, rules: [[nft.goto(next.name)]], chains: [next] }) };
}

function servicesChain(family: Family, context: NodeContext): ChainSpec {
  const ordinary = ordinaryChain(family, context);
  const counting = context.settings.serviceCounters;
  const dispatch = (scope: Scope, ...guard: nft.Statement[]): nft.Rule[] => {
    const key = frontendKey(family, scope);
    return [
      ...counting ? [[...guard, nft.isIn(key, COUNTER_SETS[scope])]] : [],
      [...guard, nft.vmap(key, VERDICT_MAPS[scope])],
    ];
  };
  return {
    name: "services",
    build: () => ({
      rules: [
        // ip daddr . meta l4proto . th dport vmap @frontends
        ...dispatch("address"),
        // ip daddr @cluster-ips goto cluster-ip/pick-8
        [nft.isIn(nft.daddr(family), CLUSTER_IPS), nft.goto(ordinary.name)],
        // ip daddr @node-port-addresses meta l4proto . th dport vmap @node-ports
        ...dispatch("nodePort", nft.isIn(nft.daddr(family), NODE_PORT_ADDRESSES)),
      ],
      chains: [ordinary],
      sets: [
        addressSet(family, CLUSTER_IPS),
        addressSet(family, NODE_PORT_ADDRESSES),
        ...SCOPES.map((scope) => keyedByFrontend(family, scope, VERDICT_MAPS[scope], "verdict")),
        ...(counting ? SCOPES : []).map((scope) => ({
          ...keyedByFrontend(family, scope, COUNTER_SETS[scope]),
          counted: true,
        })),
      ],
    }),
  };
}

/** What nobody translated would otherwise leave by the default route, or loop. */
function unservedChain(family: Family, context: NodeContext): ChainSpec {
  const unlessOwn = (match: nft.Statement, verdict: nft.Verdict): nft.Rule[] => [
    // A node-local DNS cache, for one, listens on a cluster IP.
    [match, nft.isOwn("daddr"), nft.accept],
    [match, verdict],
  ];
  return {
    name: "unserved",
    build: () => ({
      rules: [
        ...unlessOwn(nft.isIn(nft.daddr(family), CLUSTER_IPS), nft.goto(refuse.name)),
        ...inFamily(family, context.serviceCIDRs)
          .flatMap((cidr) => unlessOwn(nft.equals(nft.daddr(family), nft.prefix(cidr)), nft.drop)),
      ],
      chains: [refuse],
      sets: [addressSet(family, CLUSTER_IPS)],
    }),
  };
}

function postroutingChain(family: Family, context: NodeContext): ChainSpec {
  const bit = masqueradeMark(context);
  // Random ports, or two connections that start together can be given the same one.
  const masquerade: nft.Statement = { masquerade: { flags: ["fully-random"] } };
  const address = nft.addressType(family);
  return {
    name: "postrouting",
    build: () => ({
      hook: { name: "postrouting", priority: SNAT_PRIORITY },
      rules: [
        // The bit is cleared, or a tunnel's outer packet would inherit it and be masqueraded too.
        [
          nft.differs({ "&": [nft.mark, bit] }, 0),
          nft.assign(nft.mark, { "^": [nft.mark, bit] }),
          masquerade,
        ],
        // ct status dnat  ip saddr . ip daddr @hairpins  masquerade
        [
          { match: { op: "in", left: { ct: { key: "status" } }, right: "dnat" } },
          nft.isIn(nft.concat(nft.saddr(family), nft.daddr(family)), HAIRPINS),
          masquerade,
        ],
      ],
      sets: [{ name: HAIRPINS, key: [address, address] }],
    }),
  };
}

function addressSet(family: Family, name: string): SetSpec {
  return { name, key: [nft.addressType(family)] };
}
