/** One manifest object to the compact model, with what an API server would check and fill in. */
import type { V1EndpointSlice, V1Node, V1Service, V1ServiceCIDR } from "@kubernetes/client-node";
import * as z from "zod/mini";
import { toDotPath } from "zod/v4/core";
import {
  nodeFromApi,
  PROXY_NAME_LABEL,
  serviceCidrFromApi,
  serviceFromApi,
  sliceFromApi,
} from "../../../rules/model/from_api.ts";
import type { ClusterObject, Kind, Service } from "../../../rules/model/mod.ts";
import { excerpt } from "../../files/excerpt.ts";
import { balancerFlaws, withRequestedIngress } from "./balancers.ts";
import type { FieldPath } from "./lines.ts";
import { nodeSchema, serviceCidrSchema, serviceSchema, sliceSchema } from "./schemas.ts";
// By name: a use of `z.core` would keep all of zod, with its translations, in the bundle.

/** As zod's own `validate` does. A list of a million wrong values would make a million issues. */
const FIRST_FAULT_ONLY: z.core.ParseContextInternal<z.core.$ZodIssue> = { abortEarly: true };

export class FieldError extends Error {
  constructor(readonly path: FieldPath, complaint: string, readonly fix: string) {
    super(complaint);
  }
}

/** Undefined for what is no business of a proxy. Throws a FieldError. */
export function objectFromManifest(kind: Kind, value: unknown): ClusterObject | undefined {
  switch (kind) {
    case "Service":
      return serviceFromManifest(checked<V1Service>(serviceSchema, value));
    case "EndpointSlice":
      return sliceFromApi(checked<V1EndpointSlice>(sliceSchema, value));
    case "Node":
      return nodeFromApi(checked<V1Node>(nodeSchema, value));
    case "ServiceCIDR":
      return serviceCidrFromApi(checked<V1ServiceCIDR>(serviceCidrSchema, value));
  }
}

function checked<T extends Pick<V1Service, "metadata">>(
  schema: z.core.$ZodType,
  value: unknown,
): T {
  const result = z.safeParse(schema, value, FIRST_FAULT_ONLY);
  if (!result.success) {
    const [{ path, message }] = result.error.issues;
    throw badField(path, valueAt(value, path), message);
  }
  const api = result.data as T;
  api.metadata!.namespace ||= "default";
  api.metadata!.uid ??= undefined;
  return api;
}

export function badField(path: FieldPath, value: unknown, fix: string): FieldError {
  const field = excerpt(toDotPath([...path]));
  const complaint = value === undefined || value === null
    ? `has no ${field}`
    : `has ${field}: ${JSON.stringify(value).slice(0, 80)}`;
  return new FieldError(path, complaint, fix);
}

export function valueAt(value: unknown, path: FieldPath): unknown {
  return path.reduce((parent, step) => (parent as Record<PropertyKey, unknown>)?.[step], value);
}

function serviceFromManifest(api: V1Service): Service | undefined {
  const spec = api.spec!;
  if (spec.type === "ExternalName" || api.metadata?.labels?.[PROXY_NAME_LABEL] !== undefined) {
    return;
  }
  spec.clusterIP ||= spec.clusterIPs?.[0];
  if (!spec.clusterIP) {
    const fix = "Set one: without a cluster nothing assigns addresses";
    throw badField(["spec", "clusterIP"], undefined, fix);
  }
  if (spec.clusterIPs?.length && spec.clusterIPs[0] !== spec.clusterIP) {
    const fix = `Put spec.clusterIP, ${spec.clusterIP}, first in it`;
    throw badField(["spec", "clusterIPs"], spec.clusterIPs, fix);
  }
  const service = serviceFromApi(withRequestedIngress(api));
  if (!service) return;

  const flaws = [...checkPorts(spec), ...balancerFlaws(api, service)];
  return flaws.length ? { ...service, flaws: [...service.flaws ?? [], ...flaws] } : service;
}

/** Throws for what an API server would refuse, and returns what it would have allocated. */
function checkPorts({ type, ports }: NonNullable<V1Service["spec"]>): string[] {
  if (!ports?.length) throw badField(["spec", "ports"], undefined, "List at least one port");
  const names = new Set<string>();
  return ports.flatMap(({ name, port, nodePort }, i) => {
    if (names.has(name ?? "")) {
      const fix = "Give each port a name of its own, as in the EndpointSlice";
      throw badField(["spec", "ports", i, "name"], name, fix);
    }
    names.add(name ?? "");
    if (nodePort && type !== "NodePort" && type !== "LoadBalancer") {
      const fix = "Set spec.type to NodePort or LoadBalancer, or remove it";
      throw badField(["spec", "ports", i, "nodePort"], nodePort, fix);
    }
    return type === "NodePort" && !nodePort
      ? [`Port ${port} has no nodePort: set one, since without a cluster nothing assigns it`]
      : [];
  });
}
