/** The settings that shape the rules, and that pace their commits. */
import { cidrOfEachFamily, interfaceName, nodePortAddress } from "../network_types.ts";
import { boolean, integer, listOf, oneOf, period, switches } from "../value_types.ts";
import { setting } from "./setting.ts";

export const TRAFFIC_SETTINGS = {
  mode: setting({
    flag: "proxy-mode",
    field: "mode",
    type: oneOf("MODE", "", "nftables", "iptables", "ipvs"),
    default: "",
    defaultText: "as iptables",
    help: "Which kube-proxy mode's settings and defaults apply: nftables, iptables or ipvs. " +
      "The rules are nftables in all three.",
    everyday: true,
  }),
  clusterCidr: setting({
    flag: "cluster-cidr",
    field: "clusterCIDR",
    type: cidrOfEachFamily,
    default: [],
    help: "The pods' range in each family. Clients outside it are masqueraded.",
    everyday: true,
  }),
  nodePortAddresses: setting({
    flag: "nodeport-addresses",
    field: "nodePortAddresses",
    type: listOf(nodePortAddress),
    default: [],
    defaultText: "primary in mode nftables, else every address and localhost",
    help: "Where NodePorts answer: primary, localhost, all and ranges, in any mix.",
    everyday: true,
  }),
  localhostNodePorts: setting({
    flag: "iptables-localhost-nodeports",
    field: "iptables.localhostNodePorts",
    type: boolean,
    default: true,
    help: "Outside mode nftables, serve NodePorts on localhost if their ranges cover 127.0.0.1.",
  }),
  localhostRelayPort: setting({
    flag: "localhost-relay-port",
    field: "edgeproxy.localhostRelayPort",
    type: integer(1, 65_535),
    default: 10_286,
    help: "The loopback port of the relay that serves all localhost NodePorts.",
  }),
  featureGates: setting({
    flag: "feature-gates",
    field: "featureGates",
    type: switches,
    default: {},
    defaultText: "kube-proxy's",
    help: "AllowServiceExternalIPs, PreferSameTrafficDistribution and " +
      "KubeProxyNFTablesLocalhostNodePorts act as in kube-proxy. Other gates have no effect.",
  }),
  detectLocalMode: setting({
    flag: "detect-local-mode",
    field: "detectLocalMode",
    type: oneOf("MODE", "ClusterCIDR", "NodeCIDR", "BridgeInterface", "InterfaceNamePrefix"),
    default: "ClusterCIDR",
    help: "How a pod's traffic is recognised: ClusterCIDR, NodeCIDR, BridgeInterface or " +
      "InterfaceNamePrefix.",
  }),
  bridgeInterface: setting({
    flag: "pod-bridge-interface",
    field: "detectLocal.bridgeInterface",
    type: interfaceName,
    default: "",
    help: "The pods' bridge, for --detect-local-mode=BridgeInterface.",
  }),
  interfaceNamePrefix: setting({
    flag: "pod-interface-name-prefix",
    field: "detectLocal.interfaceNamePrefix",
    type: interfaceName,
    default: "",
    help: "The prefix of the pods' interface names, for --detect-local-mode=InterfaceNamePrefix.",
  }),
};

export const MODE_SETTINGS = {
  iptablesMasqueradeAll: setting({
    flag: "masquerade-all",
    field: "iptables.masqueradeAll",
    type: boolean,
    default: false,
    help: "Masquerade every connection to a ClusterIP, even from a pod.",
    everyday: true,
  }),
  iptablesMasqueradeBit: setting({
    flag: "iptables-masquerade-bit",
    field: "iptables.masqueradeBit",
    type: integer(0, 31),
    default: 14,
    help: "The bit of the packet mark that asks for masquerading.",
  }),
  iptablesSyncPeriod: setting({
    flag: "iptables-sync-period",
    field: "iptables.syncPeriod",
    type: period,
    default: 30_000,
    zeroIsDefault: true,
    help: "/healthz fails once a change has waited twice this long. The kernel's rules are " +
      "compared in full every 60 periods, but damage to them is noticed at once.",
  }),
  iptablesMinSyncPeriod: setting({
    flag: "iptables-min-sync-period",
    field: "iptables.minSyncPeriod",
    type: period,
    default: 0,
    zeroIsDefault: true,
    help: "The minimum time between commits. With 0, an isolated change is committed at once " +
      "and a burst is batched.",
  }),
  nftablesMasqueradeAll: setting({
    field: "nftables.masqueradeAll",
    type: boolean,
    default: false,
    help: "As iptables.masqueradeAll, in mode nftables.",
  }),
  nftablesMasqueradeBit: setting({
    field: "nftables.masqueradeBit",
    type: integer(0, 31),
    default: 14,
    help: "As iptables.masqueradeBit, in mode nftables.",
  }),
  nftablesSyncPeriod: setting({
    field: "nftables.syncPeriod",
    type: period,
    default: 30_000,
    zeroIsDefault: true,
    help: "As iptables.syncPeriod, in mode nftables.",
  }),
  nftablesMinSyncPeriod: setting({
    field: "nftables.minSyncPeriod",
    type: period,
    default: 0,
    zeroIsDefault: true,
    help: "As iptables.minSyncPeriod, in mode nftables.",
  }),
  ipvsSyncPeriod: setting({
    flag: "ipvs-sync-period",
    field: "ipvs.syncPeriod",
    type: period,
    default: 30_000,
    zeroIsDefault: true,
    help: "The sync period in mode ipvs. See --iptables-sync-period.",
  }),
  ipvsMinSyncPeriod: setting({
    flag: "ipvs-min-sync-period",
    field: "ipvs.minSyncPeriod",
    type: period,
    default: 0,
    zeroIsDefault: true,
    help: "The minimum time between commits in mode ipvs.",
  }),
};
