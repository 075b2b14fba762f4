/** Lists a Service's endpoints with the node's overrides applied, before any is chosen. */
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
import { type Overrides, podKey, type UnconfirmedReason, type Verdict } from "./overrides.ts";

/** What the node itself finds wrong with an endpoint. "held back" means that it is unconfirmed. */
export type Fault = "node down" | "held back" | "not listening" | "probe failed" | "node flapping";

/** `services` and `explain` print these values, so they must not change. */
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
  /** Where packets go: the endpoint's listed address, unless an override gives another. */
  readonly address: string;
  readonly port: number;
  /** The fault that an override reports, whether or not it decided the backend's use. */
  readonly override?: Fault;
  /** Why the endpoint is unconfirmed. */
  readonly doubt?: UnconfirmedReason;
  /** It has never answered a probe, so a network policy may be blocking the probes. */
  readonly neverAnswered?: boolean;
  /** It stays in use although it was marked unready while its node was unreachable. */
  readonly isHeld?: boolean;
  /** Why it is unused or, if it is used because nothing better exists, what is wrong with it. */
  readonly reason?: Reason;
}

/** Everything that the choice between a Service's endpoints in one family depends on. */
export interface Candidates {
  /** The Service's key. */
  readonly service: string;
  readonly slices: readonly EndpointSlice[];
  readonly family: Family;
  readonly overrides: Overrides;
  readonly context: NodeContext;
  readonly nearness?: Nearness;
  /** Replaces `nearness` for the Service's VIPs. */
  readonly vipNearness?: Nearness;
}

const FEW = 4;
const STATE_RANK = { ready: 0, terminating: 1, unready: 3 } as const;
const [HELD_RANK, UNUSABLE_RANK] = [2, 4];

/** Returns each address and port once, in a fixed order. */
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
  // Of two endpoints with one address, the healthier sorts first and is kept. A new pod may reuse
  // the address of a terminating one.
  all.sort((a, b) =>
    compareBackends(a, b) || rankOf(a) - rankOf(b) ||
    Number(isLocal(b.endpoint, context)) - Number(isLocal(a.endpoint, context))
  );
  // `slice` trims the array's spare capacity, since it stays in memory.
  return all.filter((each, i) => i === 0 || compareBackends(all[i - 1], each) !== 0).slice();
}

/** For TCP the port's own state counts. For UDP, SCTP or no protocol, the whole pod's does. */
export function backendOf(
  endpoint: Endpoint,
  { service, overrides }: Pick<Candidates, "service" | "overrides">,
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
  if (pod?.node === "down") return { ...backend, override: "node down" };
  if (pod?.unconfirmed) return { ...backend, override: "held back", doubt: pod.unconfirmed };
  if (isSilent) return { ...backend, override: "not listening" };
  if (isDeadBy(verdict) || isHeld && isDeadBy(pod?.asHeld)) {
    return { ...backend, override: "probe failed", neverAnswered: verdict?.neverAnswered };
  }
  if (verdict?.failsQueriesOf === service) return { ...backend, override: "probe failed" };
  return pod?.node === "flapping" ? { ...backend, override: "node flapping" } : backend;
}

export function backendName({ address, port }: Pick<Backend, "address" | "port">): string {
  return joinHostPort(address, port);
}

/** Returns the backends in `these` whose address and port are not in `those`. */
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
  return override === "held back" || override === "node down" ? UNUSABLE_RANK + rank : rank;
}
