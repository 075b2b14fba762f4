/** The collections that the agent lists and watches. */
import type { V1EndpointSlice, V1Node } from "@kubernetes/client-node";
import {
  HEADLESS_LABEL,
  heartbeatOf,
  nodeFromApi,
  PROXY_NAME_LABEL,
  serviceCidrFromApi,
  serviceFromApi,
  sliceFromApi,
} from "../../../rules/model/from_api.ts";
import type { Node } from "../../../rules/model/mod.ts";
import type { ClusterSettings } from "../../config/settings.ts";
import type { Resource } from "../../kube/watch/resource.ts";
import { ENDPOINT_SLICE, NODE, SERVICE, SERVICE_CIDR } from "./api_messages.ts";

export interface ReportedNode extends Node {
  readonly heartbeat: number;
}

const NODES = {
  kind: "Node",
  name: "nodes",
  path: "/api/v1/nodes",
  message: NODE,
  fromApi: (api: V1Node): ReportedNode => ({ ...nodeFromApi(api), heartbeat: heartbeatOf(api) }),
} as const;

export function resourcesOf(
  nodeName: string,
  { serviceSelector, watchesHeadless }: Partial<ClusterSettings> = {},
): Resource[] {
  const proxied = watchesHeadless ? "" : `!${HEADLESS_LABEL},`;
  const chosen = serviceSelector ? `,${serviceSelector}` : "";
  return [
    {
      kind: "EndpointSlice",
      name: "endpointslices.discovery.k8s.io",
      path: "/apis/discovery.k8s.io/v1/endpointslices",
      selectors: { labelSelector: `${proxied}!${PROXY_NAME_LABEL}${chosen}` },
      namespaced: true,
      essential: true,
      message: ENDPOINT_SLICE,
      fromApi: (api) => sliceFromApi(api as V1EndpointSlice),
    },
    {
      kind: "Service",
      name: "services",
      path: "/api/v1/services",
      selectors: { labelSelector: `!${PROXY_NAME_LABEL}${chosen}` },
      namespaced: true,
      essential: true,
      message: SERVICE,
      fromApi: serviceFromApi,
    },
    nodeNamed(nodeName),
    {
      kind: "ServiceCIDR",
      name: "servicecidrs.networking.k8s.io",
      path: "/apis/networking.k8s.io/v1/servicecidrs",
      selectors: {},
      optional: {
        whenAbsent:
          "Running without ServiceCIDRs, so unallocated Service addresses are not dropped",
      },
      noBookmarks: true,
      message: SERVICE_CIDR,
      fromApi: serviceCidrFromApi,
    },
  ];
}

/** Selects one Node as a list, since a role that may list and watch Nodes may not allow `get`. */
export function nodeNamed(name: string): Resource {
  return { ...NODES, selectors: { fieldSelector: `metadata.name=${asFieldValue(name)}` } };
}

/** Selects the other Nodes that have a label, given as `key=value`. */
export function peersWith(label: string, nodeName: string): Resource {
  const fieldSelector = `metadata.name!=${asFieldValue(nodeName)}`;
  return { ...NODES, selectors: { labelSelector: label, fieldSelector } };
}

function asFieldValue(text: string): string {
  return text.replace(/[\\,=]/g, "\\$&");
}
