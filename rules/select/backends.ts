/** Decides which endpoints of a Service port get traffic, and records why the others do not. */

import { distinct, isLocal, type Port } from "../model/mod.ts";
import {
  type Backend,
  backendOf,
  type Candidates,
  compareBackends,
  listBackends,
  type Reason,
} from "./candidates.ts";
import type { Nearness } from "./nearness.ts";

export type Policy = "Cluster" | "Local";

/** Each list contains an address and port at most once, in a fixed order. */
export interface Selection {
  readonly policy: Policy;
  /** The backends that get new connections. If there are none, connections are dropped. */
  readonly backends: readonly Backend[];
  readonly unused: readonly Backend[];
  /**
   * All backends that still serve and that the topology allows, whether chosen or not. If there are
   * none, connections are refused instead of dropped.
   */
  readonly serving: readonly Backend[];
  /** The backends whose node is down, ready or not. Their connections are reset. Never empty. */
  readonly onDownNodes?: readonly Backend[];
  /** It serves only the port's VIPs, which prefer the site although its other addresses do not. */
  readonly isForVips?: true;
}

type Test = (backend: Backend) => boolean | undefined;

const NONE: readonly Backend[] = [];
const isOnDownNode: Test = ({ override }) => override === "node down";

/** Filters a list of backends, and records the reason for each one that it removes. */
class Sieve {
  unused = NONE;

  constructor(public backends: readonly Backend[]) {}

  exclude(reason: Reason, applies: Test): void {
    // Usually nothing is removed. The array is then reused, since these lists stay in memory.
    if (!this.backends.some(applies)) return;
    const out = this.backends.filter(applies).map((each) => ({ ...each, reason }));
    this.unused = this.unused.concat(out);
    this.backends = this.backends.filter((each) => !applies(each));
  }

  /** Like `exclude`, but only marks the backends if removing them would leave none. */
  avoid(reason: Reason, applies: Test): void {
    if (this.backends.every(applies)) this.mark(reason, applies);
    else this.exclude(reason, applies);
  }

  mark(reason: Reason, applies: Test): void {
    if (!this.backends.some(applies)) return;
    this.backends = this.backends.map((each) => applies(each) ? { reason, ...each } : each);
  }
}

export function selectBackends(port: Port, policy: Policy, candidates: Candidates): Selection {
  const { context } = candidates;
  const nearness = policy === "Cluster" ? candidates.nearness : undefined;
  const isAllowed: Test = ({ endpoint }) => policy === "Cluster" || isLocal(endpoint, context);
  const all = listBackends(port, candidates);
  const sieve = new Sieve(all);

  sieve.exclude("not ready", ({ endpoint, isHeld }) => endpoint.state === "unready" && !isHeld);
  if (nearness) keepWithin(sieve, nearness, nearness.keys.length);
  if (sieve.backends.some(({ isHeld }) => isHeld)) dropUnneededHolds(sieve, isAllowed, nearness);
  sieve.exclude("node down", isOnDownNode);
  sieve.exclude("held back", ({ override }) => override === "held back");
  if (nearness) {
    keepWithin(sieve, nearness, nearestTier(sieve.backends.filter(isHealthy), nearness));
  }
  const serving = sieve.backends;

  sieve.exclude("not local", (each) => !isAllowed(each));
  sieve.avoid("probe failed", ({ override }) => override === "probe failed");
  sieve.avoid("probe failed", (each) => each.override === "probe failed" && !each.neverAnswered);
  sieve.avoid("not listening", ({ override }) => override === "not listening");
  sieve.avoid("node flapping", ({ override }) => override === "node flapping");
  sieve.avoid("terminating", ({ endpoint }) => endpoint.state === "terminating");
  if (nearness) keepWithin(sieve, nearness, nearestTier(sieve.backends, nearness));
  if (policy === "Cluster" && (!nearness || nearness.isForVips)) followHints(sieve, candidates);
  sieve.mark("held", ({ isHeld }) => isHeld);

  const { backends, unused } = sieve;
  const selection = {
    policy,
    backends,
    unused: unused.length > 1 ? unused.toSorted(compareBackends) : unused,
    serving,
    ...nearness?.isForVips && { isForVips: true as const },
  };
  return all.some(isOnDownNode)
    ? { ...selection, onDownNodes: all.filter(isOnDownNode) }
    : selection;
}

/** Counts this node's ready pods, whichever ports they serve, for the `healthCheckNodePort`. */
export function countLocalReady(candidates: Candidates): number {
  const { slices, family, context } = candidates;
  const pods = slices
    .flatMap((slice) => slice.family === family && slice.ports.length ? slice.endpoints : [])
    .filter((each) => isLocal(each, context))
    .map((each) => backendOf(each, candidates, 0));
  const count = (test: Test): number => distinct(pods.filter(test).map((e) => e.address)).length;
  return count((each) => isHealthy(each) && !each.isHeld) || count(isHealthy) ||
    count(({ endpoint, override }) => endpoint.state === "ready" && override === "probe failed");
}

function isHealthy({ endpoint, isHeld, override }: Backend): boolean {
  return !override && (endpoint.state === "ready" || isHeld === true);
}

/** Keeps held endpoints only if the Service would otherwise have none, or would leave the site. */
function dropUnneededHolds(sieve: Sieve, isAllowed: Test, nearness?: Nearness): void {
  const others = sieve.backends.filter((each) => !each.isHeld && !each.override && isAllowed(each));
  const preferred = others.some(isHealthy) ? others.filter(isHealthy) : others;
  const tier = nearness && nearestTier(preferred, nearness);
  const leavesSite = nearness &&
    preferred.some(({ endpoint }) =>
      nearness.tierOf(endpoint) === tier && !nearness.isOnSite(endpoint)
    );
  const isNeeded: Test = (each) =>
    isAllowed(each) && (!others.length || leavesSite && nearness.isOnSite(each.endpoint));
  sieve.exclude("not ready", (each) => each.isHeld && !isNeeded(each));
  // A held pod that also fails the node's own checks is not used even as a last resort, since the
  // cluster and the node agree that it is unhealthy.
  for (const fault of ["not listening", "probe failed"] as const) {
    sieve.exclude(fault, ({ isHeld, override }) => isHeld && override === fault);
  }
}

function nearestTier(backends: readonly Backend[], { tierOf }: Nearness): number {
  return backends.reduce((least, { endpoint }) => Math.min(least, tierOf(endpoint)), Infinity);
}

function keepWithin(sieve: Sieve, { tierOf, isOnSite }: Nearness, tier: number): void {
  sieve.exclude("other site", ({ endpoint }) => tierOf(endpoint) > tier && !isOnSite(endpoint));
  sieve.exclude("other node", ({ endpoint }) => tierOf(endpoint) > tier);
}

/** Topology hints apply only if every ready endpoint has them and some name this node or zone. */
function followHints(sieve: Sieve, { context: { settings, zone } }: Candidates): void {
  const follow = (hint: "forNodes" | "forZones", us: string | undefined): boolean => {
    const counts = us !== undefined &&
      sieve.backends.every(({ endpoint }) => endpoint.state === "ready" && endpoint[hint]) &&
      sieve.backends.some(({ endpoint }) => endpoint[hint]!.includes(us));
    const reason = hint === "forNodes" ? "other node" : "other zone";
    if (counts) sieve.exclude(reason, ({ endpoint }) => !endpoint[hint]!.includes(us));
    return counts;
  };
  if (!follow("forNodes", settings.ignoresNodeHints ? undefined : settings.nodeName)) {
    follow("forZones", zone);
  }
}
