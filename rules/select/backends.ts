/** The one answer to "why does this endpoint get traffic, or not?" */

import type { Endpoint, EndpointSlice, Family, NodeContext, Port, Protocol } from "../model/mod.ts";
import { compareText, distinct, isLocal, joinHostPort } from "../model/mod.ts";
import type { Override, Overrides } from "./overrides.ts";

export type Policy = "Cluster" | "Local";

export type Reason =
  | "not ready"
  | "held back"
  | "not local"
  | "probe failed"
  | "terminating"
  | "other node"
  | "other zone";

/** An endpoint as it serves one port of its Service. */
export interface Backend {
  readonly endpoint: Endpoint;
  /** Where its packets go: the endpoint's own, unless an override knows better. */
  readonly address: string;
  readonly port: number;
  /** What the node holds against it, whether or not that decided its use. */
  readonly override?: "held back" | "probe failed";
  /** Why it is unused; or, of one in use for want of a better, what is wrong with it. */
  readonly reason?: Reason;
}

/** Each list has an address and port once, in a fixed order. */
export interface Selection {
  readonly policy: Policy;
  /** Where new connections go. With none, they are dropped. */
  readonly backends: readonly Backend[];
  readonly unused: readonly Backend[];
  /** Every one that still serves, chosen or not. With none, connections are refused. */
  readonly serving: readonly Backend[];
}

/** All that decides between the endpoints of one Service in one family. */
export interface Candidates {
  readonly slices: readonly EndpointSlice[];
  readonly family: Family;
  readonly overrides: Overrides;
  readonly context: NodeContext;
}

const STATE_RANK = { ready: 0, terminating: 1, unready: 2 } as const;
const NONE: readonly Backend[] = [];

export function selectBackends(port: Port, policy: Policy, candidates: Candidates): Selection {
  const { context } = candidates;
  let backends = listBackends(port, candidates);
  let unused = NONE;
  const exclude = (reason: Reason, applies: (backend: Backend) => boolean): void => {
    // Where all pass, as they mostly do, the array is shared: these lists are kept.
    if (!backends.some(applies)) return;
    unused = unused.concat(backends.filter(applies).map((each) => ({ ...each, reason })));
    backends = backends.filter((each) => !applies(each));
  };
  const avoid = (reason: Reason, applies: (backend: Backend) => boolean): void => {
    if (backends.every(applies)) backends = backends.map((each) => ({ reason, ...each }));
    else exclude(reason, applies);
  };
  /** Hints count only if every ready endpoint has them, and some are for us. */
  const follow = (hint: "forNodes" | "forZones", us: string | undefined): boolean => {
    const counts = us !== undefined &&
      backends.every(({ endpoint }) => endpoint.state === "ready" && endpoint[hint]) &&
      backends.some(({ endpoint }) => endpoint[hint]!.includes(us));
    const reason = hint === "forNodes" ? "other node" : "other zone";
    if (counts) exclude(reason, ({ endpoint }) => !endpoint[hint]!.includes(us));
    return counts;
  };

  exclude("not ready", ({ endpoint }) => endpoint.state === "unready");
  exclude("held back", ({ override }) => override === "held back");
  const serving = backends;
  if (policy === "Local") exclude("not local", ({ endpoint }) => !isLocal(endpoint, context));
  avoid("probe failed", ({ override }) => override === "probe failed");
  avoid("terminating", ({ endpoint }) => endpoint.state === "terminating");
  const { nodeName, ignoresNodeHints } = context.settings;
  if (policy === "Cluster" && !follow("forNodes", ignoresNodeHints ? undefined : nodeName)) {
    follow("forZones", context.zone);
  }
  if (unused.length > 1) unused = unused.toSorted(compareBackends);
  return { policy, backends, unused, serving };
}

/** What a `healthCheckNodePort` reports: this node's ready pods, whichever ports they serve. */
export function countLocalReady({ slices, family, overrides, context }: Candidates): number {
  const ready = slices
    .flatMap((slice) => slice.family === family && slice.ports.length ? slice.endpoints : [])
    .filter((each) => each.state === "ready" && isLocal(each, context));
  const pods = distinct(ready.map(({ address }) => address))
    .map((address) => overrides.get(address))
    .filter((override) => !override?.heldBack);
  return pods.filter((override) => !override?.isDead).length || pods.length;
}

export function backendName({ address, port }: Pick<Backend, "address" | "port">): string {
  return joinHostPort(address, port);
}

function listBackends(
  { name, protocol }: Port,
  { slices, family, overrides, context }: Candidates,
): readonly Backend[] {
  const all: Backend[] = [];
  for (const slice of slices) {
    const port = slice.ports.find((each) => each.name === name && each.protocol === protocol)?.port;
    if (!port || slice.family !== family) continue;
    for (const endpoint of slice.endpoints) {
      const backend = { endpoint, address: endpoint.address, port };
      const override = overrides.get(endpoint.address);
      all.push(override ? overridden(backend, protocol, override) : backend);
    }
  }
  // Of two with one address the better comes first: a new pod may reuse a terminating one's.
  all.sort((a, b) =>
    compareBackends(a, b) || STATE_RANK[a.endpoint.state] - STATE_RANK[b.endpoint.state] ||
    Number(isLocal(b.endpoint, context)) - Number(isLocal(a.endpoint, context))
  );
  // Sliced to its exact size, since it is kept.
  return all.filter((each, i) => i === 0 || compareBackends(all[i - 1], each) !== 0).slice();
}

function overridden(backend: Backend, protocol: Protocol, known: Override): Backend {
  const isDead = protocol === "tcp" ? known.deadPorts?.includes(backend.port) : known.isDead;
  const override = known.heldBack ? "held back" : isDead ? "probe failed" : undefined;
  return { ...backend, address: known.address ?? backend.address, override };
}

function compareBackends(a: Backend, b: Backend): number {
  return compareText(a.address, b.address) || a.port - b.port;
}
