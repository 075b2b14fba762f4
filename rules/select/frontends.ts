/** A Service as the addresses and ports that it claims, each with its endpoints. */
import { inFamily } from "../model/address.ts";
import type { NodeContext } from "../model/node_context.ts";
import type { EndpointSlice, Family, Protocol, Service, ServicePort } from "../model/objects.ts";
import { chooseTargets, listedTargets, servingTargets, type Target } from "./backends.ts";

export type FrontendType = "clusterIP" | "loadBalancer" | "externalIP" | "nodePort";

export interface Frontend {
  /** Its key in the maps, unique within a family. */
  readonly id: string;
  readonly family: Family;
  readonly type: FrontendType;
  /** Absent for a NodePort, which is on every address that serves NodePorts. */
  readonly address?: string;
  readonly port: number;
  readonly service: Service;
  readonly servicePort: ServicePort;
  /** Every endpoint that still serves, chosen or not. With none, connections are refused. */
  readonly serving: readonly Target[];
  /** Where connections go. With none, they are dropped. */
  readonly targets: readonly Target[];
  /** Under `externalTrafficPolicy: Local`, where an outside client's go instead. */
  readonly outsiderTargets?: readonly Target[];
  readonly affinitySeconds?: number;
  /** Absent admits everyone. */
  readonly sourceRanges?: readonly string[];
}

/** Between the fields of a key, as nft writes it. */
export const FIELD_SEPARATOR = " . ";

export function frontendId(address: string | undefined, protocol: Protocol, port: number): string {
  return (address ? [address, protocol, port] : [protocol, port]).join(FIELD_SEPARATOR);
}

/** None where the Service has no cluster IP of this family. */
export function frontendsOf(
  service: Service,
  slices: readonly EndpointSlice[],
  family: Family,
  context: NodeContext,
): Frontend[] {
  const [clusterIP] = inFamily(family, service.clusterIPs);
  if (!clusterIP) return [];

  const externalIPs = context.settings.ignoresExternalIps ? [] : service.externalIPs;
  return service.ports.flatMap((servicePort) => {
    const { protocol, nodePort } = servicePort;
    const serving = servingTargets(listedTargets(slices, family, servicePort, context), context);
    const anywhere = chooseTargets(serving, "Cluster", protocol, context);
    const here = service.internalLocal || service.externalLocal
      ? chooseTargets(serving, "Local", protocol, context)
      : anywhere;

    const frontend = (type: FrontendType, address?: string, port = servicePort.port): Frontend => ({
      id: frontendId(address, protocol, port),
      family,
      type,
      address,
      port,
      service,
      servicePort,
      serving,
      targets: type === "clusterIP" && service.internalLocal ? here : anywhere,
      outsiderTargets: type !== "clusterIP" && service.externalLocal ? here : undefined,
      affinitySeconds: context.affinity ? service.affinitySeconds : undefined,
      sourceRanges: type === "loadBalancer" && service.sourceRanges
        ? inFamily(family, service.sourceRanges)
        : undefined,
    });
    return [
      frontend("clusterIP", clusterIP),
      ...inFamily(family, service.loadBalancerIPs).map((ip) => frontend("loadBalancer", ip)),
      ...inFamily(family, externalIPs).map((ip) => frontend("externalIP", ip)),
      ...nodePort ? [frontend("nodePort", undefined, nodePort)] : [],
    ];
  }).slice(); // to its exact size, since it is kept
}

/** Every endpoint that some client's new connection may go to. */
export function targetsInUse({ targets, outsiderTargets }: Frontend): readonly Target[] {
  return outsiderTargets ? [...new Set([...targets, ...outsiderTargets])] : targets;
}
