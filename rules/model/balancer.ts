/** Decides which LoadBalancer Services are edgeproxy's, and reads the VIPs that they request. */
import type * as k8s from "@kubernetes/client-node";
import { parseAddress } from "./address.ts";
import type { Service } from "./objects.ts";

export const LAN_CLASS = "edgeproxy/lan";
export const PREFERRED_NODES_ANNOTATION = "edgeproxy/preferred-nodes";
const ADDRESSES_ANNOTATION = "edgeproxy/addresses";
/** The annotations of MetalLB, kube-vip and Cilium, so that their Services migrate unchanged. */
const FOREIGN_ANNOTATIONS = [
  "metallb.io/loadBalancerIPs",
  "metallb.universe.tf/loadBalancerIPs",
  "kube-vip.io/loadbalancerIPs",
  "lbipam.cilium.io/ips",
  "io.cilium/lb-ipam-ips",
];
export const ADDRESS_ANNOTATIONS: readonly string[] = [
  ADDRESSES_ANNOTATION,
  ...FOREIGN_ANNOTATIONS,
];

export interface AddressRequest {
  /** The annotation or field that contains the request. */
  readonly origin: string;
  /** The items as the user wrote them. They may not be valid addresses. */
  readonly items: readonly string[];
}

export function balancerOf(spec: k8s.V1ServiceSpec | undefined): Service["balancer"] {
  if (spec?.type !== "LoadBalancer") return undefined;
  if (!spec.loadBalancerClass) return "classless";
  return spec.loadBalancerClass === LAN_CLASS ? "lan" : undefined;
}

export function isOurBalancer(balancer: Service["balancer"], takesClassless: boolean): boolean {
  return balancer === "lan" || balancer === "classless" && takesClassless;
}

/** Splits an annotation's list at commas and white space. Returns undefined if it has no item. */
export function itemsIn(text: string | undefined): string[] | undefined {
  return text?.match(/[^\s,]+/g) ?? undefined;
}

export function addressRequestOf({ metadata, spec }: k8s.V1Service): AddressRequest | undefined {
  const read = (origin: string, text = metadata?.annotations?.[origin]): AddressRequest[] => {
    const items = itemsIn(text);
    return items ? [{ origin, items }] : [];
  };
  const [own] = read(ADDRESSES_ANNOTATION);
  const [field] = read("spec.loadBalancerIP", spec?.loadBalancerIP ?? "");
  const [foreign] = FOREIGN_ANNOTATIONS.flatMap((name) => read(name));
  // kube-vip copies the first of its annotation's addresses into the field.
  const isCopy = field && foreign?.items.map(parseAddress).includes(parseAddress(field.items[0]));
  return own ?? (isCopy ? foreign : field ?? foreign);
}
