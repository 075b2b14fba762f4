/** A Service's endpoints as the node knows them, before any is chosen. */
import {
  compareText,
  type Endpoint,
  type EndpointSlice,
  type Family,
  isLocal,
  joinHostPort,
  type NodeContext,
  type Port,
  type Protocol,
} from "../model/mod.ts";
import type { Nearness } from "./nearness.ts";
import { type Doubt, type Overrides, podKey, type Verdict } from "./overrides.ts";

export type Fault = "held back" | "not listening" | "probe failed";

export type Reason =
  | Fault
  | "not ready"
  | "held"
  | "not local"
  | "terminating"
  | "other node"
  | "other zone"
  | "other site";

/** An endpoint as it serves one port of its Service. */
export interface Backend {
  readonly endpoint: Endpoint;
  /** Where its packets go: the endpoint's own, unless an override knows better. */
  readonly address: string;
  readonly port: number;
  /** What the node holds against it, whether or not that decided its use. */
  readonly override?: Fault;
  /** Why it is held back. */
  readonly doubt?: Doubt;
  /** It fails its probes, and may only be behind a network policy. */
  readonly neverAnswered?: boolean;
  /** The cluster has written it off, and the node does not take its word. */
  readonly isHeld?: boolean;
  /** Why it is unused; or, of one in use for want of a better, what is wrong with it. */
  readonly reason?: Reason;
}

/** All that decides between the endpoints of one Service in one family. */
export interface Candidates {
  /** Its key. */
  readonly service: string;
  readonly slices: readonly EndpointSlice[];
  readonly family: Family;
  readonly overrides: Overrides;
  readonly context: NodeContext;
  readonly nearness?: Nearness;
}

const FEW = 4;
const STATE_RANK = { ready: 0, terminating: 1, unready: 3 } as const;
const [HELD_RANK, HELD_BACK_RANK] = [2, 4];

/** Each address and port once, in a fixed order. */
export function listBackends({ name, protocol }: Port, candidates: Candidates): readonly Backend[] {
  const { slices, family, context } = candidates;
  const all: Backend[] = [];
  for (const slice of slices) {
    const port = slice.ports.find((each) => each.name === name && each.protocol === protocol)?.port;
    if (!port || slice.family !== family) continue;
    for (const endpoint of slice.endpoints) {
      all.push(backendOf(endpoint, candidates, port, protocol));
    }
  }
  // Of two with one address the better comes first: a new pod may reuse a terminating one's.
  all.sort((a, b) =>
    compareBackends(a, b) || rankOf(a) - rankOf(b) ||
    Number(isLocal(b.endpoint, context)) - Number(isLocal(a.endpoint, context))
  );
  // Sliced to its exact size, since it is kept.
  return all.filter((each, i) => i === 0 || compareBackends(all[i - 1], each) !== 0).slice();
}

/** With no protocol it is the pod as a whole that counts, as it is for UDP and SCTP. */
export function backendOf(
  endpoint: Endpoint,
  { service, overrides }: Candidates,
  port: number,
  protocol?: Protocol,
): Backend {
  if (!overrides.size) return { endpoint, address: endpoint.address, port };
  const pod = overrides.get(podKey(endpoint));
  const address = pod?.address ?? endpoint.address;
  const verdict = overrides.get(address);
  if (!pod && !verdict) return { endpoint, address, port };

  const isDeadBy = (probes?: Verdict): boolean | undefined =>
    protocol === "tcp" ? probes?.deadPorts?.includes(port) : probes?.isDead;
  const isSilent = protocol === "tcp" ? pod?.silentPorts?.includes(port) : pod?.isSilent;
  const isHeld = endpoint.state === "unready" && pod?.heldFor?.includes(service);
  const backend = { endpoint, address, port, isHeld };
  if (pod?.unconfirmed) return { ...backend, override: "held back", doubt: pod.unconfirmed };
  if (isSilent) return { ...backend, override: "not listening" };
  return isDeadBy(verdict) || isHeld && isDeadBy(pod?.asHeld)
    ? { ...backend, override: "probe failed", neverAnswered: verdict?.neverAnswered }
    : backend;
}

export function backendName({ address, port }: Pick<Backend, "address" | "port">): string {
  return joinHostPort(address, port);
}

/** Those of `these` whose address and port are not among `those`. */
export function backendsMissing(
  these: readonly Backend[],
  those: readonly Backend[],
): readonly Backend[] {
  // The lists are mostly sorted and nearly the same, so one pass leaves few to look up.
  let at = 0;
  const unmatched = these.filter((each) => {
    while (at < those.length && those[at].address < each.address) at++;
    return at === those.length || compareBackends(those[at], each) !== 0;
  });
  if (unmatched.length < FEW) {
    return unmatched.filter((each) => !those.some((other) => compareBackends(other, each) === 0));
  }
  const names = new Set(those.map(backendName));
  return unmatched.filter((each) => !names.has(backendName(each)));
}

export function compareBackends(a: Backend, b: Backend): number {
  return compareText(a.address, b.address) || a.port - b.port;
}

function rankOf({ endpoint, override, isHeld }: Backend): number {
  const rank = isHeld ? HELD_RANK : STATE_RANK[endpoint.state];
  return override === "held back" ? HELD_BACK_RANK + rank : rank;
}
