/** The DNS fallback's flags and configuration fields. */
import { isDnsLabel, isDnsName } from "../../rules/model/mod.ts";
import type { Given } from "../config/given.ts";
import type { Settings } from "../config/settings.ts";
import { setting } from "../config/table/setting.ts";
import type { SettingsGroup } from "../config/table/table.ts";
import { boolean, integer, scalar } from "../config/value_types.ts";

declare module "../config/settings.ts" {
  interface Settings {
    /** Absent with `--dns-fallback=false`. */
    readonly dns?: DnsSettings;
  }
}

export interface DnsSettings {
  /** The DNS Service's `namespace/name`. If this is absent, the Service is found by its label. */
  readonly service?: string;
  /** In lower case, with no final dot. */
  readonly domain: string;
  readonly port: number;
}

/** This leaves room for a Service and a namespace of 63 characters each, in a name of 253. */
const MAX_DOMAIN_LENGTH = 120;

const serviceKey = scalar(
  "NAMESPACE/NAME",
  "a Service with its namespace, such as kube-system/coredns",
  (text) => {
    const parts = text.split("/");
    return !text || parts.length === 2 && parts.every(isDnsLabel) ? text : undefined;
  },
);

const domain = scalar("DOMAIN", "a domain such as cluster.local", (text) => {
  const name = text.toLowerCase().replace(/^\.|\.$/g, "");
  return name.length <= MAX_DOMAIN_LENGTH && isDnsName(name) ? name : undefined;
});

const ROWS = {
  dnsFallback: setting({
    flag: "dns-fallback",
    field: "edgeproxy.dnsFallback",
    type: boolean,
    default: true,
    help: "Answer for Services' names while the cluster's DNS cannot. Without this, the " +
      "EndpointSlices of headless Services are not watched.",
  }),
  dnsService: setting({
    flag: "dns-service",
    field: "edgeproxy.dnsService",
    type: serviceKey,
    default: "",
    defaultText: "the one in kube-system with the label k8s-app=kube-dns",
    help: "The cluster's DNS Service.",
  }),
  clusterDomain: setting({
    flag: "cluster-domain",
    field: "edgeproxy.clusterDomain",
    type: domain,
    default: "cluster.local",
    help: "The cluster's DNS domain, as in the kubelet's clusterDomain.",
  }),
  dnsFallbackPort: setting({
    flag: "dns-fallback-port",
    field: "edgeproxy.dnsFallbackPort",
    type: integer(1024, 65_535),
    default: 10_287,
    help: "The node's UDP and TCP port to which queries are redirected. The fallback takes the " +
      "conntrack zone and the nflog group of this number too.",
  }),
};

export const DNS_SETTINGS: SettingsGroup = { title: "Service names", table: ROWS, resolve };

function resolve(settings: Settings, given: Given): Settings {
  if (!given.value(ROWS.dnsFallback)) return settings;
  return {
    ...settings,
    cluster: { ...settings.cluster, watchesHeadless: true },
    dns: {
      service: given.value(ROWS.dnsService) || undefined,
      domain: given.value(ROWS.clusterDomain),
      port: given.value(ROWS.dnsFallbackPort),
    },
  };
}
