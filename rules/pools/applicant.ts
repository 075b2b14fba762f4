/** A Service as the controller sees it. */
import type * as k8s from "@kubernetes/client-node";
import type { AddressRequest, Family, Service } from "../model/mod.ts";
import { addressRequestOf, balancerOf, familyOf, namespacedKey } from "../model/mod.ts";
import { parseAddress } from "../model/mod.ts";

export interface Applicant {
  readonly key: string;
  readonly uid: string;
  /** Its resourceVersion. */
  readonly version: string;
  readonly created: string;
  readonly balancer: Service["balancer"];
  readonly families: readonly Family[];
  /** Otherwise an address of its first family is enough. */
  readonly needsEveryFamily: boolean;
  readonly request?: AddressRequest;
  /** In its status now. */
  readonly addresses: readonly string[];
  readonly externalIPs: readonly string[];
}

export function applicantOf(api: k8s.V1Service): Applicant {
  const { metadata, spec, status } = api;
  const valid = (texts: readonly (string | undefined)[] = []): string[] =>
    texts.flatMap((text) => parseAddress(text ?? "") ?? []);
  return {
    key: namespacedKey(metadata),
    uid: metadata?.uid ?? "",
    version: metadata?.resourceVersion ?? "",
    created: String(metadata?.creationTimestamp),
    balancer: balancerOf(spec),
    families: valid(spec?.clusterIPs).map(familyOf),
    needsEveryFamily: spec?.ipFamilyPolicy === "RequireDualStack",
    request: addressRequestOf(api),
    addresses: valid(status?.loadBalancer?.ingress?.map(({ ip }) => ip)),
    externalIPs: valid(spec?.externalIPs),
  };
}

/** Whether it has or wants an address outside the cluster. */
export function mattersToPools({ spec }: k8s.V1Service): boolean {
  return spec?.type === "LoadBalancer" || Boolean(spec?.externalIPs?.length);
}
