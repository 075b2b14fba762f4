/** Sends the test packets and collects the results, which the steps in steps/ then interpret. */
import { distinct, isLoopback } from "../../../../rules/model/mod.ts";
import type { TrackedFlow } from "../../../dataplane/flow_reader.ts";
import { hasFailed, type PlannedAttempt, tryAll } from "./attempts.ts";
import { type NextHop, queryNextHops } from "./neighbours.ts";
import { isFromNode, type Path } from "./path.ts";
import { type Attempt, placeName } from "./report.ts";

/** The rules pick an endpoint at random, so a pod connects several times to reach them all. */
const [TRIES_PER_ENDPOINT, MOST_TRIES] = [4, 16];

export interface Trial extends Path {
  /** The connections to the Service, from the client's pod if possible, or from the node. */
  readonly toService: readonly Attempt[];
  /** Why `toService` is empty. */
  readonly serviceUntried?: string;
  /** The connections from the node straight to each of `endpoints`, in the same order. */
  readonly toEndpoints: readonly Attempt[];
  /** The next hops of the endpoints that gave no answer. */
  readonly hops: readonly NextHop[];
  /** The conntrack entries of real clients' recent connections to the target through this node. */
  readonly flows: readonly TrackedFlow[];
}

export async function tryPath(path: Path): Promise<Trial> {
  const { host, trace: { connection } } = path;
  const { address, port, protocol, from } = connection;
  const flows = await flowsOf(path);
  const serviceUntried = whyServiceUntried(path);
  if (protocol === "sctp") {
    const hops = await queryNextHops(host, path.endpoints);
    return { ...path, toService: [], serviceUntried, toEndpoints: [], hops, flows };
  }
  const source = from !== "node" && (isFromNode(path) || path.namespace !== undefined)
    ? from
    : undefined;
  const tries = path.namespace === undefined || path.endpoints.length < 2
    ? 1
    : Math.min(MOST_TRIES, path.endpoints.length * TRIES_PER_ENDPOINT);
  const common = { protocol, servicePort: port };
  const service: PlannedAttempt = {
    ...common,
    to: "service",
    address,
    port,
    source,
    namespace: path.namespace,
  };
  const attempts = await tryAll(host, [
    ...serviceUntried ? [] : Array.from({ length: tries }, () => service),
    ...path.endpoints.map(({ address, port, pod }): PlannedAttempt => (
      { ...common, to: "endpoint", address, port, pod }
    )),
  ]);
  const { service: toService = [], endpoint: toEndpoints = [] } = Object.groupBy(
    attempts,
    ({ to }) => to,
  );
  const unanswered = toEndpoints.filter(({ result, replied }) =>
    result === "silent" && !replied || result === "unreachable"
  );
  const hops = await queryNextHops(host, unanswered);
  return { ...path, toService, serviceUntried, toEndpoints, hops, flows };
}

/** Whether the client pod's own connections got through, or undefined if they prove nothing. */
export function podGotThrough({ toService, trace }: Trial): boolean | undefined {
  const own = toService.filter(({ from }) => from === "pod");
  if (own.some((each) => hasFailed(each, trace.connection.protocol))) return false;
  return own.length && own.every(({ result }) => result === "answered") ? true : undefined;
}

/**
 * Whether the attempt got no reply from an endpoint. A refusal needs a separate test, since an
 * endpoint's reset also removes the conntrack entry.
 */
export function wasLost({ toEndpoints, trace }: Trial, attempt: Attempt): boolean {
  if (attempt.result === "refused") return !toEndpoints.some(({ result }) => result === "refused");
  return hasFailed(attempt, trace.connection.protocol) && !attempt.replied;
}

function whyServiceUntried(path: Path): string | undefined {
  const { trace, ownTrace, service, namespace } = path;
  if (trace.connection.protocol === "sctp") {
    return "SCTP is not tried, since a socket would load its module into the kernel.";
  }
  if (service?.affinitySeconds && ["forwarded", "relayed"].includes(ownTrace.outcome)) {
    return "A connection to the Service would tie its sender to an endpoint for " +
      `${service.affinitySeconds}s, so only the endpoints are tried.`;
  }
  if (namespace !== undefined || isFromNode(path)) return undefined;
  const isAlike = trace.outcome === ownTrace.outcome && !isLoopback(trace.connection.address);
  if (isAlike) return undefined;
  return `This node's own connection would be ${ownTrace.outcome}, and says nothing of the client's.`;
}

function flowsOf({ host, trace, family, frontends, senders }: Path): Promise<TrackedFlow[]> {
  if (!senders.length || !host.hasNetAdmin) return Promise.resolve([]);
  const { protocol, from } = trace.connection;
  const own = distinct(host.addresses.map(({ address }) => address));
  const targets = new Set(
    [trace.connection, ...frontends].flatMap(({ address, port }) =>
      (address ? [address] : own).map((each) => placeName({ address: each, port }))
    ),
  );
  return host.flows.search(
    family,
    protocol,
    (flow) =>
      targets.has(placeName(flow)) &&
      (from === "node" ? !own.includes(flow.source) : flow.source === from),
  );
}
