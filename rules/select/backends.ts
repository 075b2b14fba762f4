/** Which of a Service port's endpoints take new connections. */
import { anyContains, joinHostPort } from "../model/address.ts";
import type { NodeContext } from "../model/node_context.ts";
import type { Endpoint, EndpointSlice, Family, Port, Protocol } from "../model/objects.ts";
import { compareText } from "../model/order.ts";

/** An endpoint, with the port on which it serves one port of its Service. */
export interface Target {
  readonly endpoint: Endpoint;
  readonly port: number;
}

const STATE_RANK = { ready: 0, terminating: 1, unready: 2 } as const;

/** Each address and port once, in a fixed order, in whatever state. */
export function listedTargets(
  slices: readonly EndpointSlice[],
  family: Family,
  { name, protocol }: Port,
  context: NodeContext,
): Target[] {
  const all: Target[] = [];
  for (const slice of slices) {
    if (slice.family !== family) continue;
    const port = slice.ports.find((each) => each.name === name && each.protocol === protocol)?.port;
    if (port) { for (const endpoint of slice.endpoints) all.push({ endpoint, port }); }
  }
  // Of two with one address the better comes first: a new pod may reuse a terminating one's.
  all.sort((a, b) =>
    compareTargets(a, b) || STATE_RANK[a.endpoint.state] - STATE_RANK[b.endpoint.state] ||
    Number(isLocal(b.endpoint, context)) - Number(isLocal(a.endpoint, context))
  );
  return only(all, (target, i) => i === 0 || compareTargets(all[i - 1], target) !== 0);
}

/** Those that may keep the flows they have. */
export function servingTargets(listed: readonly Target[], context: NodeContext): Target[] {
  return only(
    listed,
    ({ endpoint }) => endpoint.state !== "unready" && !isHeldBack(endpoint, context),
  );
}

/** Where new connections go under a traffic policy. Probes never leave this empty. */
export function chooseTargets(
  serving: readonly Target[],
  policy: "Cluster" | "Local",
  protocol: Protocol,
  context: NodeContext,
): readonly Target[] {
  const choose = (targets: readonly Target[]): readonly Target[] => {
    const inReach = policy === "Local"
      ? only(targets, ({ endpoint }) => isLocal(endpoint, context))
      : targets;
    const ready = only(inReach, ({ endpoint }) => endpoint.state === "ready");
    if (!ready.length) return inReach;
    return policy === "Local" ? ready : followHints(ready, context);
  };
  const alive = choose(only(serving, (target) => !isWithdrawn(target, protocol, context)));
  return alive.length ? alive : choose(serving);
}

/** What a `healthCheckNodePort` reports: this node's ready pods, whichever ports they serve. */
export function countLocalReady(
  slices: readonly EndpointSlice[],
  family: Family,
  context: NodeContext,
): number {
  const ready = slices
    .flatMap((slice) => slice.family === family && slice.ports.length ? slice.endpoints : [])
    .filter((each) => each.state === "ready" && isLocal(each, context))
    .filter((each) => !isHeldBack(each, context));
  const addresses = [...new Set(ready.map(({ address }) => address))];
  return addresses.filter((address) => !context.withdrawn.has(address)).length || addresses.length;
}

export function isLocal(endpoint: Endpoint, context: NodeContext): boolean {
  return endpoint.node === context.settings.nodeName;
}

/** Whether it could reach itself through this node's rules. In doubt, it could. */
export function mayHairpin(endpoint: Endpoint, context: NodeContext): boolean {
  return !context.nameIsProven || endpoint.node === undefined || runsHere(endpoint, context);
}

export function isHeldBack(endpoint: Endpoint, context: NodeContext): boolean {
  return context.holdBackAllBut !== undefined && runsHere(endpoint, context) &&
    !context.holdBackAllBut.includes(endpoint.address);
}

export function isWithdrawn(target: Target, protocol: Protocol, context: NodeContext): boolean {
  if (!context.withdrawn.size) return false;
  const { address } = target.endpoint;
  return context.withdrawn.has(protocol === "tcp" ? joinHostPort(address, target.port) : address);
}

function runsHere(endpoint: Endpoint, context: NodeContext): boolean {
  return isLocal(endpoint, context) || anyContains(context.podCIDRs, endpoint.address);
}

/** Hints count only if every ready endpoint has them, and some are for us. */
function followHints(ready: readonly Target[], context: NodeContext): readonly Target[] {
  const hintedFor = (hint: "forNodes" | "forZones", name?: string): Target[] | undefined => {
    if (name === undefined || !ready.every(({ endpoint }) => endpoint[hint])) return;
    const ours = ready.filter(({ endpoint }) => endpoint[hint]?.includes(name));
    return ours.length ? ours : undefined;
  };
  const { nodeName, ignoresNodeHints } = context.settings;
  return hintedFor("forNodes", ignoresNodeHints ? undefined : nodeName) ??
    hintedFor("forZones", context.zone) ??
    ready;
}

function compareTargets(a: Target, b: Target): number {
  return compareText(a.endpoint.address, b.endpoint.address) || a.port - b.port;
}

/** `filter` that shares the array where all pass, as they mostly do: these lists are kept. */
function only(targets: readonly Target[], keep: (target: Target, i: number) => boolean): Target[] {
  return targets.every(keep) ? targets as Target[] : targets.filter(keep);
}
