/** LoadBalancer addresses on the site's own network: the agent's part, and the controller's. */
import { addressPool, interfacePattern, routerIdRange } from "../network_types.ts";
import { boolean, listOf, period, scalar } from "../value_types.ts";
import { setting } from "./setting.ts";

const namespace = scalar(
  "NAME",
  "the name of a namespace",
  (name) => /^[a-z\d](?:[-a-z\d]{0,61}[a-z\d])?$/.test(name) ? name : undefined,
);

export const ANNOUNCE_SETTINGS = {
  announce: setting({
    flag: "announce",
    field: "edgeproxy.announce",
    type: boolean,
    default: false,
    help: "Answer on the LAN for the addresses of LoadBalancer Services of the class " +
      "edgeproxy/lan. It needs NET_RAW.",
    everyday: true,
  }),
  announceClassless: setting({
    flag: "announce-classless",
    field: "edgeproxy.announceClassless",
    type: boolean,
    default: false,
    help: "Have the agent and the controller take LoadBalancer Services with no class too.",
  }),
  announceInterfaces: setting({
    flag: "announce-interfaces",
    field: "edgeproxy.announceInterfaces",
    type: listOf(interfacePattern),
    default: [],
    defaultText: "every Ethernet interface",
    help: "Announce only on these. A name may end in *.",
  }),
  announceGrace: setting({
    flag: "announce-grace",
    field: "edgeproxy.announceGrace",
    type: period,
    default: 60_000,
    help: "How long a node keeps its addresses once its agent is stopped, so that a restart " +
      "moves nothing. 0 hands them over at once.",
  }),
  announceRouterIds: setting({
    flag: "announce-router-ids",
    field: "edgeproxy.announceRouterIds",
    type: routerIdRange,
    default: [192, 255],
    help: "The VRRP router IDs to choose from. Those that other hosts use are avoided.",
  }),
  addressPools: setting({
    flag: "address-pools",
    field: "edgeproxy.addressPools",
    type: listOf(addressPool),
    default: [],
    help: "For the controller: the addresses that it may give, as FIRST-LAST or CIDRs.",
  }),
  controllerNamespace: setting({
    flag: "controller-namespace",
    field: "edgeproxy.controllerNamespace",
    type: namespace,
    default: "kube-system",
    help: "For the controller: where its ConfigMap edgeproxy-addresses is.",
  }),
};
