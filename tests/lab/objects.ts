/** Builders of API objects, valid both as manifests and for a real API server. */
import { address, ALL_HOSTS, FAMILIES, nodeOf, podCidr, SERVICE_CIDRS } from "./topology.ts";

const numbers = new Map();

/** The cluster IP that `service(name)` gets. */
export function clusterIp(name, family = 4) {
  if (!numbers.has(name)) numbers.set(name, numbers.size + 11);
  const n = numbers.get(name);
  return family === 4 ? `10.96.${n >> 8}.${n & 0xff}` : `fd00:96::${n.toString(16)}`;
}

/** Ports named after their protocols: `ports({ port: 53 }, ["UDP"])`. */
export function ports(fields, protocols = ["TCP", "UDP"]) {
  return protocols.map((protocol) => ({ name: protocol.toLowerCase(), protocol, ...fields }));
}

/**
 * A Service, dual stack with TCP and UDP 80 to 8080 unless told otherwise, and a slice for each
 * family if `endpoints` is given. Options that are not named here go into `spec`.
 */
export function service(name, options = {}) {
  const { endpoints, families = FAMILIES, protocols, nodePort, ingress, metadata, ...spec } =
    options;
  const clusterIPs = spec.clusterIPs ??
    (spec.clusterIP ? [spec.clusterIP] : families.map((family) => clusterIp(name, family)));
  const object = {
    apiVersion: "v1",
    kind: "Service",
    metadata: { name, namespace: "default", ...metadata },
    spec: {
      type: ingress ? "LoadBalancer" : nodePort ? "NodePort" : "ClusterIP",
      clusterIP: clusterIPs[0],
      clusterIPs,
      ipFamilyPolicy: clusterIPs.length > 1 ? "RequireDualStack" : "SingleStack",
      ports: ports({ port: 80, targetPort: 8080, nodePort }, protocols),
      ...spec,
    },
  };
  if (ingress) {
    const points = ingress.map((point) => typeof point === "string" ? { ip: point } : point);
    object.status = { loadBalancer: { ingress: points } };
  }
  if (!endpoints) return [object];
  const targets = object.spec.ports.map(({ name, protocol, port, targetPort }) => (
    { name, protocol, port: targetPort ?? port }
  ));
  const { namespace } = object.metadata;
  return [
    object,
    ...families.map((family) =>
      slice(name, endpoints, { family, ports: targets, metadata: { namespace } })
    ),
  ];
}

/** An EndpointSlice, named `SERVICE-v4` or `SERVICE-v6` unless told otherwise. */
export function slice(serviceName, endpoints, options = {}) {
  const { family = 4, name = `${serviceName}-v${family}`, port = 8080, metadata, ...rest } =
    options;
  return {
    apiVersion: "discovery.k8s.io/v1",
    kind: "EndpointSlice",
    metadata: {
      name,
      namespace: "default",
      labels: { "kubernetes.io/service-name": serviceName },
      ...metadata,
    },
    addressType: `IPv${family}`,
    ports: ports({ port }),
    endpoints: endpoints.map((each) => endpoint(each, family)),
    ...rest,
  };
}

/**
 * From a host's name, an address, or `{ host, ready, serving, terminating, hints, nodeName, pod }`,
 * where `host` is either of those, or `{ 4: address, 6: address }`.
 */
function endpoint(given, family) {
  const { host, ready = true, serving, terminating, pod, ...rest } = typeof given === "string"
    ? { host: given }
    : given;
  const known = ALL_HOSTS.includes(host);
  return {
    addresses: [known ? address(host, family) : typeof host === "string" ? host : host[family]],
    nodeName: known ? nodeOf(host) : undefined,
    conditions: { ready, serving, terminating },
    ...pod && { targetRef: { kind: "Pod", name: pod } },
    ...rest,
  };
}

/** node-a is in zone "a", and node-b in zone "b". */
export function node(name = "node-a", { addresses, podCIDRs, metadata, labels, ...spec } = {}) {
  addresses ??= FAMILIES.map((family) => address(name, family));
  podCIDRs ??= FAMILIES.map((family) => podCidr(name, family));
  return {
    apiVersion: "v1",
    kind: "Node",
    metadata: {
      name,
      labels: { "topology.kubernetes.io/zone": name.at(-1), ...labels },
      ...metadata,
    },
    spec: { podCIDR: podCIDRs[0], podCIDRs, ...spec },
    status: { addresses: addresses.map((address) => ({ type: "InternalIP", address })) },
  };
}

export function serviceCidr(name = "kubernetes", cidrs = SERVICE_CIDRS) {
  return {
    apiVersion: "networking.k8s.io/v1",
    kind: "ServiceCIDR",
    metadata: { name },
    spec: { cidrs },
  };
}

export const keyOf = ({ kind, metadata }) => `${kind}/${metadata.namespace ?? ""}/${metadata.name}`;

/** Metadata that decides which of two Services is the older. */
export const createdIn = (year) => ({ creationTimestamp: `${year}-01-01T00:00:00Z` });
