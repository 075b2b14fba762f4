/**
 * Works out which source address an endpoint sees, and whether its replies return through this
 * node.
 */
import {
  anyContains,
  familyOf,
  inFamily,
  isLocal,
  mayHairpin,
  type NodeContext,
} from "../../model/mod.ts";
import type { Backend, Frontend } from "../../select/mod.ts";
import { type Client, isOwnAddress } from "./client.ts";
import type { Machine, Step, TracedEndpoint } from "./types.ts";

export interface Masquerade {
  /** The packet is marked for masquerading, whichever endpoint it goes to. */
  readonly marked: boolean;
  readonly why: string;
}

export function masqueradeOf(frontend: Frontend, client: Client, context: NodeContext): Masquerade {
  const marked = (why: string): Masquerade => ({ marked: true, why });
  const kept = (why: string): Masquerade => ({ marked: false, why });
  if (frontend.type === "clusterIP") {
    if (context.settings.masqueradeAll) return marked("masqueradeAll is set");
    if (!client.podsAreKnown) return kept("pods cannot be told from other clients");
    return client.countsAsPod ? kept("the client is a pod") : marked("the client is not a pod");
  }
  if (!frontend.outsiderSelection) {
    return marked("replies from any node must return through this one");
  }
  if (client.countsAsPod) return kept("the client is a pod");
  return client.isNode ? marked("the client is the node") : kept("externalTrafficPolicy is Local");
}

export function sourceAt(
  { endpoint, address }: Backend,
  client: Client,
  { marked }: Masquerade,
  context: NodeContext,
  machine: Machine,
): Pick<TracedEndpoint, "masqueraded" | "sees" | "repliesMayBypass"> {
  const isOwn = isOwnAddress(address, context, machine);
  // A packet that is delivered to the node itself never passes postrouting, so it is not
  // masqueraded.
  if (isOwn && !client.isNode) return { masqueraded: false, sees: client.address };
  if (marked || address === client.address && mayHairpin(endpoint, context)) {
    return { masqueraded: true, sees: isOwn ? undefined : machine.routeTo?.(address)?.source };
  }
  const bypass = !client.isNode && endpoint.node !== undefined && !isLocal(endpoint, context) &&
    isElsewhere(address, context) && isElsewhere(client.address!, context) &&
    !isOnSeparateLink(client.address!, address, machine);
  return { masqueraded: false, sees: client.address, repliesMayBypass: bypass || undefined };
}

export function sourceSteps(
  { marked, why }: Masquerade,
  client: Client,
  endpoints: readonly TracedEndpoint[],
): Step[] {
  const hasException = endpoints.some(({ inUse, masqueraded }) => inUse && masqueraded !== marked);
  const exception = marked
    ? " An endpoint on the node's own address still sees the client's."
    : ` Where ${client.address} reaches itself (hairpin) it is masqueraded, or it would discard its own packet.`;
  const text = `${marked ? "Masqueraded to an address of this node" : "Not masqueraded"}: ${why}.`;
  const steps: Step[] = [{ topic: "source", text: hasException ? text + exception : text }];
  if (!endpoints.some(({ repliesMayBypass }) => repliesMayBypass)) return steps;
  return [...steps, {
    topic: "replies",
    text: "An endpoint on another node answers this client directly, so the connection hangs " +
      "unless that reply is routed through this node. " +
      (client.podsAreKnown
        ? "With detectLocalMode NodeCIDR, only this node's pods are treated as pods."
        : "Set clusterCIDR, so that outside clients are masqueraded."),
  }];
}

function isElsewhere(address: string, { podCIDRs }: NodeContext): boolean {
  const here = inFamily(familyOf(address), podCIDRs);
  return here.length > 0 && !anyContains(here, address);
}

/**
 * Some network plugins give pods addresses outside the Node's podCIDR. A client that is directly
 * connected, on another interface than the endpoint's, is behind this node all the same.
 */
function isOnSeparateLink(client: string, endpoint: string, { routeTo }: Machine): boolean {
  const route = routeTo?.(client);
  return route !== undefined && !route.viaGateway &&
    route.interface !== routeTo?.(endpoint)?.interface;
}
