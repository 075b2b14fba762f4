/**
 * What kube-proxy makes, by name. The prefix `KUBE-` would not do: the kubelet, kube-router and
 * network policy controllers use it too.
 */

import { attributes, type Message, text } from "../../rules/netlink/message.ts";
import { New, RuleAttr, TABLE_NAME } from "../../rules/nft/netlink/constants.ts";
import { IPVS_INTERFACE } from "../linux/net/links.ts";

export const NFTABLES_TABLE = "kube-proxy";
/** Its iptables mode rewrites this chain at every sync. */
export const SERVICES_CHAIN = "KUBE-SERVICES";
/** Each translation starts in one of these, in its nftables mode and in its iptables mode. */
export const DISPATCH_CHAINS = [
  { table: NFTABLES_TABLE, name: "services" },
  { table: "nat", name: SERVICES_CHAIN },
] as const;

const CHAINS: Record<string, readonly string[]> = {
  nat: [
    "KUBE-SERVICES",
    "KUBE-NODEPORTS",
    "KUBE-POSTROUTING",
    "KUBE-MARK-MASQ",
    "KUBE-PROXY-CANARY",
    // IPVS mode
    "KUBE-NODE-PORT",
    "KUBE-LOAD-BALANCER",
  ],
  filter: [
    "KUBE-SERVICES",
    "KUBE-EXTERNAL-SERVICES",
    "KUBE-NODEPORTS",
    "KUBE-FORWARD",
    "KUBE-PROXY-FIREWALL",
    "KUBE-PROXY-CANARY",
    // IPVS mode
    "KUBE-NODE-PORT",
    "KUBE-SOURCE-RANGES-FIREWALL",
    "KUBE-IPVS-FILTER",
    "KUBE-IPVS-OUT-FILTER",
  ],
  mangle: ["KUBE-PROXY-CANARY"],
};
const HASHED_NAT_CHAIN = /^KUBE-(?:SVC|SVL|EXT|FW|XLB|SEP)-[A-Z2-7]{16}$/;

export const IPTABLES_TABLES: readonly string[] = Object.keys(CHAINS);

/** In nat or filter whenever kube-proxy's rules are, and never kept by a clean-up. */
export const MARKER_CHAIN = "KUBE-SERVICES";
/** The smaller first. */
export const MARKER_TABLES: readonly string[] = ["filter", "nat"];

/** It accepts what is marked for masquerading, and every later packet of any connection. */
export const FORWARD_CHAIN = "KUBE-FORWARD";
/** In filter, it accepts the health check NodePorts. */
export const HEALTH_PORTS_CHAIN = "KUBE-NODEPORTS";

export function isKubeProxyChain(table: string, chain: string): boolean {
  return CHAINS[table]?.includes(chain) || (table === "nat" && HASHED_NAT_CHAIN.test(chain));
}

const IPSETS = "^KUBE-(6-)?(CLUSTER-IP|EXTERNAL-IP|LOAD-BAL|NODE-PORT|LOOP-BACK)";

export const IPVS_REMOVAL: readonly string[] = [
  "ipvsadm --clear",
  `ip link delete ${IPVS_INTERFACE}`,
  `ipset list -n | grep -E -e '${IPSETS}' -e '^KUBE-(6-)?(HEALTH-CHECK|IPVS-IPS)' | ` +
  "xargs -rn1 ipset destroy",
];

/** Recognises a running kube-proxy in nftables' notifications. iptables-legacy sends none. */

export function isKubeProxyWrite({ type, body }: Message): boolean {
  const attrs = attributes(body, 4);
  return text(attrs[TABLE_NAME]) === NFTABLES_TABLE ||
    type === New.RULE && text(attrs[RuleAttr.CHAIN]) === SERVICES_CHAIN;
}
