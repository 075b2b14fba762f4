/** Small builders of the compact model, for tests that need no kernel. */
import { familyOf } from "../../rules/model/address.ts";
import { ClusterState } from "../../rules/model/cluster_state.ts";
import { nodeContext } from "../../rules/model/node_context.ts";
import { Ruleset } from "../../rules/nft/ruleset.ts";
import { hasVipPreference } from "../../rules/select/nearness.ts";
import { unconfirmedLocalPods } from "../../rules/select/overrides.ts";

export const SETTINGS = {
  nodeName: "here",
  masqueradeAll: false,
  masqueradeBit: 14,
  podDetection: { mode: "ClusterCIDR", cidrs: ["10.244.0.0/16", "fd00:244::/48"] },
  nodePortAddresses: { primary: true, localhost: false, cidrs: [] },
  serviceCounters: false,
};

export const HOST = {
  families: ["ip", "ip6"],
  addresses: ["192.0.2.1", "198.51.100.1", "2001:db8::1"],
  defaultAddresses: ["198.51.100.1", "2001:db8::1"],
};

export const NODE = {
  kind: "Node",
  key: "here",
  addresses: ["192.0.2.1", "2001:db8::1"],
  podCIDRs: ["10.244.1.0/24"],
  zone: "a",
};

export function service(name, fields = {}) {
  return {
    kind: "Service",
    key: `default/${name}`,
    created: 0,
    clusterIPs: ["10.96.0.1"],
    ports: [{ name: "", protocol: "tcp", port: 80 }],
    ...fields,
  };
}

/** Each endpoint is an address or an object of fields. By default it is ready, on another node. */
export function slice(serviceName, endpoints, { name = `${serviceName}-1`, ...fields } = {}) {
  const full = endpoints.map((each) => ({
    state: "ready",
    node: "there",
    ...typeof each === "string" ? { address: each } : each,
  }));
  return {
    kind: "EndpointSlice",
    key: `default/${name}`,
    service: `default/${serviceName}`,
    family: familyOf(full[0]?.address ?? ""),
    ports: [{ name: "", protocol: "tcp", port: 8080 }],
    endpoints: full,
    ...fields,
  };
}

export function contextOf(state, { settings, host, history } = {}) {
  return nodeContext({ ...SETTINGS, ...settings }, state, { ...HOST, ...host }, history);
}

export function rulesetOf(objects, options) {
  const state = new ClusterState([NODE, ...objects]);
  state.takeChangedServices();
  const context = contextOf(state, options);
  const unconfirmed = options?.rebooted ? unconfirmedLocalPods(state, context, HOST) : undefined;
  return new Ruleset(state, context, unconfirmed ?? options?.overrides);
}

/** Applies objects, or `{ kind, key }` for a removal, and returns the ruleset's update. */
export function update(ruleset, ...objects) {
  for (const each of objects) {
    const object = Object.keys(each).length > 2 ? each : undefined;
    ruleset.state.apply({ kind: each.kind, key: each.key, object });
  }
  const readsLabels = (each) => hasVipPreference(each, ruleset.context);
  return ruleset.update(ruleset.state.takeChangedServices(readsLabels));
}

export const removal = ({ kind, key }) => ({ kind, key });
export const addressesOf = (backends) => backends.map(({ address }) => address);

/** Returns overrides that say that each pod's only TCP port fails its probes. */
export const deadAt = (port, ...addresses) =>
  new Map(addresses.map((address) => [address, { deadPorts: [port], isDead: true }]));
