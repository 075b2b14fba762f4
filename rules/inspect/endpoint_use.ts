/** Which of a Service's endpoints get new connections, and why the others do not. */
import { joinHostPort } from "../model/address.ts";
import type { NodeContext } from "../model/node_context.ts";
import type { Protocol } from "../model/objects.ts";
import type { Ruleset } from "../nft/ruleset.ts";
import {
  isHeldBack,
  isLocal,
  isWithdrawn,
  listedTargets,
  type Target,
} from "../select/backends.ts";
import type { Frontend } from "../select/frontends.ts";

export type Policy = "Cluster" | "Local";

export type Reason =
  | "not ready"
  | "held back"
  | "not local"
  | "probe failed"
  | "terminating"
  | "other node"
  | "other zone";

export interface EndpointUse {
  readonly address: string;
  readonly port: number;
  readonly node?: string;
  readonly inUse: boolean;
  /** Why it is unused; or, of one in use for want of a better, what is wrong with it. */
  readonly reason?: Reason;
}

/** For an external address, the policy that outside clients meet. */
export function policyOf({ type, service }: Frontend): Policy {
  const local = type === "clusterIP" ? service.internalLocal : service.externalLocal;
  return local ? "Local" : "Cluster";
}

/** Every endpoint that is listed for the frontend's port, where `policy` chose `chosen`. */
export function endpointUses(
  { state, context }: Ruleset,
  { service, family, servicePort }: Frontend,
  chosen: readonly Target[],
  policy: Policy,
): EndpointUse[] {
  const { protocol } = servicePort;
  const inUse = new Set(chosen.map(nameOf));
  const unused = listedTargets(state.slicesOf(service.key), family, servicePort, context)
    .filter((target) => !inUse.has(nameOf(target)));
  return [
    ...chosen.map((target) => useOf(target, true, flawOf(target, protocol, context))),
    ...unused.map((target) =>
      useOf(target, false, whyUnused(target, chosen, policy, protocol, context))
    ),
  ];
}

function useOf({ endpoint, port }: Target, inUse: boolean, reason?: Reason): EndpointUse {
  return { address: endpoint.address, port, node: endpoint.node, inUse, reason };
}

function nameOf({ endpoint, port }: Target): string {
  return joinHostPort(endpoint.address, port);
}

function flawOf(target: Target, protocol: Protocol, context: NodeContext): Reason | undefined {
  if (isWithdrawn(target, protocol, context)) return "probe failed";
  return target.endpoint.state === "terminating" ? "terminating" : undefined;
}

/** In the order in which `chooseTargets` narrows the list. */
function whyUnused(
  target: Target,
  chosen: readonly Target[],
  policy: Policy,
  protocol: Protocol,
  context: NodeContext,
): Reason | undefined {
  const { endpoint } = target;
  if (endpoint.state === "unready") return "not ready";
  if (isHeldBack(endpoint, context)) return "held back";
  if (policy === "Local" && !isLocal(endpoint, context)) return "not local";
  // Where every probe failed, the choice was made as if none had.
  const probesCount = !chosen.some((each) => isWithdrawn(each, protocol, context));
  if (probesCount && isWithdrawn(target, protocol, context)) return "probe failed";
  if (endpoint.state === "terminating") return "terminating";
  const forUs = (each: Target): boolean =>
    each.endpoint.forNodes?.includes(context.settings.nodeName) === true;
  if (
    !context.settings.ignoresNodeHints && endpoint.forNodes && !forUs(target) && chosen.every(forUs)
  ) return "other node";
  // With no hint either, it is newer than the last commit.
  return endpoint.forZones ? "other zone" : undefined;
}
