/** The one answer to "why does this endpoint get traffic, or not?" */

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

/** Each list has an address and port once, in a fixed order. */
export interface Selection {
  readonly policy: Policy;
  /** Where new connections go. With none, they are dropped. */
  readonly backends: readonly Backend[];
  readonly unused: readonly Backend[];
  /** Every one that still serves and is not too far, chosen or not. With none, they are refused. */
  readonly serving: readonly Backend[];
}

type Test = (backend: Backend) => boolean | undefined;

const NONE: readonly Backend[] = [];

/** Narrows a list down, and keeps the reason for each one that it takes out. */
class Sieve {
  unused = NONE;

  constructor(public backends: readonly Backend[]) {}

  exclude(reason: Reason, applies: Test): void {
    // Where all pass, as they mostly do, the array is shared: these lists are kept.
    if (!this.backends.some(applies)) return;
    const out = this.backends.filter(applies).map((each) => ({ ...each, reason }));
    this.unused = this.unused.concat(out);
    this.backends = this.backends.filter((each) => !applies(each));
  }

  /** As `exclude`, unless that would leave none. */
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
  const sieve = new Sieve(listBackends(port, candidates));

  sieve.exclude("not ready", ({ endpoint, isHeld }) => endpoint.state === "unready" && !isHeld);
  if (nearness) keepWithin(sieve, nearness, nearness.keys.length);
  if (sieve.backends.some(({ isHeld }) => isHeld)) settleHolds(sieve, isAllowed, nearness);
  sieve.exclude("held back", ({ override }) => override === "held back");
  if (nearness) keepWithin(sieve, nearness, nearestTier(sieve.backends.filter(isSound), nearness));
  const serving = sieve.backends;

  sieve.exclude("not local", (each) => !isAllowed(each));
  sieve.avoid("probe failed", ({ override }) => override === "probe failed");
  sieve.avoid("probe failed", (each) => each.override === "probe failed" && !each.neverAnswered);
  sieve.avoid("not listening", ({ override }) => override === "not listening");
  sieve.avoid("terminating", ({ endpoint }) => endpoint.state === "terminating");
  if (nearness) keepWithin(sieve, nearness, nearestTier(sieve.backends, nearness));
  else if (policy === "Cluster") followHints(sieve, candidates);
  sieve.mark("held", ({ isHeld }) => isHeld);

  const { backends, unused } = sieve;
  return {
    policy,
    backends,
    unused: unused.length > 1 ? unused.toSorted(compareBackends) : unused,
    serving,
  };
}

/** What a `healthCheckNodePort` reports: this node's ready pods, whichever ports they serve. */
export function countLocalReady(candidates: Candidates): number {
  const { slices, family, context } = candidates;
  const pods = slices
    .flatMap((slice) => slice.family === family && slice.ports.length ? slice.endpoints : [])
    .filter((each) => isLocal(each, context))
    .map((each) => backendOf(each, candidates, 0));
  const count = (test: Test): number => distinct(pods.filter(test).map((e) => e.address)).length;
  return count((each) => isSound(each) && !each.isHeld) || count(isSound) ||
    count(({ endpoint, override }) => endpoint.state === "ready" && override === "probe failed");
}

function isSound({ endpoint, isHeld, override }: Backend): boolean {
  return !override && (endpoint.state === "ready" || isHeld === true);
}

/** A hold counts only where the Service would otherwise have no endpoint, or leave the site. */
function settleHolds(sieve: Sieve, isAllowed: Test, nearness?: Nearness): void {
  const others = sieve.backends.filter((each) => !each.isHeld && !each.override && isAllowed(each));
  const preferred = others.some(isSound) ? others.filter(isSound) : others;
  const tier = nearness && nearestTier(preferred, nearness);
  const leavesSite = nearness &&
    preferred.some(({ endpoint }) =>
      nearness.tierOf(endpoint) === tier && !nearness.isOnSite(endpoint)
    );
  const isNeeded: Test = (each) =>
    isAllowed(each) && (!others.length || leavesSite && nearness.isOnSite(each.endpoint));
  sieve.exclude("not ready", (each) => each.isHeld && !isNeeded(each));
  // The cluster calls it sick and so does the node, so it is no last resort.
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

/** Hints count only if every ready endpoint has them, and some are for us. */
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
