/**
 * The names of kube-proxy's tables, chains and ipsets. Matching the prefix `KUBE-` would be wrong,
 * since the kubelet, kube-router and network policy controllers use it too.
 */
import { attributes, type Message, text } from "../../rules/netlink/message.ts";
import { New, RuleAttr, TABLE_NAME } from "../../rules/nft/netlink/constants.ts";
import { IPVS_INTERFACE } from "../linux/net/links.ts";

export const NFTABLES_TABLE = "kube-proxy";
/** kube-proxy's iptables mode rewrites this chain at every sync. */
const SERVICES_CHAIN = "KUBE-SERVICES";
/**
 * Every DNAT of kube-proxy's starts in one of these: the first in nftables mode, the second in
 * iptables mode.
 */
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

/**
 * This chain shows that kube-proxy's rules are present. It is always in nat or filter if they are,
 * and `cleanup --kube-proxy` removes it.
 */
export const MARKER_CHAIN = SERVICES_CHAIN;
/** The smaller table comes first, since it is cheaper to read. */
export const MARKER_TABLES: readonly string[] = ["filter", "nat"];

/** This chain accepts packets marked for masquerade, and those of established connections. */
export const FORWARD_CHAIN = "KUBE-FORWARD";
/** In the filter table, this chain accepts connections to health check NodePorts. */
export const HEALTH_PORTS_CHAIN = "KUBE-NODEPORTS";

const IPSETS = "^KUBE-(6-)?(CLUSTER-IP|EXTERNAL-IP|LOAD-BAL|NODE-PORT|LOOP-BACK)";

export const IPVS_REMOVAL: readonly string[] = [
  "ipvsadm --clear",
  `ip link delete ${IPVS_INTERFACE}`,
  `ipset list -n | grep -E -e '${IPSETS}' -e '^KUBE-(6-)?(HEALTH-CHECK|IPVS-IPS)' | ` +
  "xargs -rn1 ipset destroy",
];

/** Whether a notification shows that kube-proxy is running. iptables-legacy sends none. */
export function isKubeProxyWrite({ type, body }: Message): boolean {
  const attrs = attributes(body, 4);
  return text(attrs[TABLE_NAME]) === NFTABLES_TABLE ||
    type === New.RULE && text(attrs[RuleAttr.CHAIN]) === SERVICES_CHAIN;
}

export function isKubeProxyChain(table: string, chain: string): boolean {
  return CHAINS[table]?.includes(chain) || (table === "nat" && HASHED_NAT_CHAIN.test(chain));
}
