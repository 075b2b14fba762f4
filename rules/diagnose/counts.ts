/** Counts a ruleset's Services and endpoints, and lists those that need attention. */
import { type Problem, sortedBy } from "../model/mod.ts";
import type { Ruleset } from "../nft/mod.ts";
import { backendsInUse, type Frontend, withOwnBackends } from "../select/mod.ts";
import {
  leavesSite,
  overriddenIn,
  overriddenPods,
  OVERRIDE_KINDS,
  type OverrideKind,
} from "./overridden.ts";

export interface ServiceEndpoints {
  readonly service: string;
  readonly endpoints: readonly string[];
  /** The pods' names, where known, keyed by the entries of `endpoints`. */
  readonly pods?: Readonly<Record<string, string>>;
}

/** `status --output json` prints these fields as they are, so their names are fixed. */
export interface ServiceIssues {
  readonly problems: readonly Problem[];
  /** The Services that have an address in the rules, and no endpoint in use. */
  readonly withoutEndpoints: readonly string[];
  /** Endpoints that the cluster lists as serving, on a peer that does not answer. */
  readonly nodeDown: readonly ServiceEndpoints[];
  /** Endpoints on a peer that answers again, but is in its hold-down. */
  readonly nodeFlapping: readonly ServiceEndpoints[];
  /** Endpoints that are failing their probes. */
  readonly withdrawn: readonly ServiceEndpoints[];
  /** Unconfirmed endpoints, whose listed addresses may now belong to other pods. */
  readonly heldBack: readonly ServiceEndpoints[];
  /**
   * Endpoints that are kept in use, although they were marked unready while their node was
   * unreachable.
   */
  readonly held: readonly ServiceEndpoints[];
  /** Endpoints whose pod was found at another address, each written as `listed -> found`. */
  readonly moved: readonly ServiceEndpoints[];
  /** Endpoints whose pod has restarted and does not answer yet. */
  readonly notListening: readonly ServiceEndpoints[];
  /** The Services that prefer this site, but currently send connections to another. */
  readonly offSite: readonly string[];
}

export interface RulesetSummary extends ServiceIssues {
  readonly counts: {
    readonly services: number;
    /** The number of address and port pairs in the rules. */
    readonly frontends: number;
    /** An address counts once for each Service that lists it. */
    readonly endpoints: number;
    readonly endpointsInUse: number;
    readonly servicesWithoutEndpoints: number;
  };
}

export function summaryOf(ruleset: Ruleset | undefined): RulesetSummary {
  const counts = {
    services: 0,
    frontends: 0,
    endpoints: 0,
    endpointsInUse: 0,
    servicesWithoutEndpoints: 0,
  };
  for (const service of ruleset?.state.services.keys() ?? []) {
    const frontends = servedFrontends(ruleset!, service);
    const listed = ruleset!.state.slicesOf(service).flatMap(({ endpoints }) => endpoints);
    const inUse = new Set(
      withOwnBackends(frontends).flatMap(backendsInUse).map(({ address }) => address),
    );
    counts.services++;
    counts.frontends += frontends.length;
    counts.endpoints += new Set(listed.map(({ address }) => address)).size;
    counts.endpointsInUse += inUse.size;
    if (!inUse.size) counts.servicesWithoutEndpoints++;
  }
  return { counts, ...issuesOf(ruleset) };
}

/** Each list in the result is sorted by Service. */
export function issuesOf(ruleset: Ruleset | undefined): ServiceIssues {
  const problems: Problem[] = [];
  const withoutEndpoints: string[] = [];
  const offSite: string[] = [];
  const lists: Record<OverrideKind, ServiceEndpoints[]> = {
    nodeDown: [],
    nodeFlapping: [],
    withdrawn: [],
    heldBack: [],
    held: [],
    moved: [],
    notListening: [],
  };
  const result = { problems, withoutEndpoints, ...lists, offSite };
  if (!ruleset) return result;

  for (const service of sortedBy(ruleset.state.serviceKeys(), (key) => key)) {
    const frontends = withOwnBackends(servedFrontends(ruleset, service));
    for (const problem of ruleset.problemsOf(service)) problems.push(problem);
    if (frontends.length && !frontends.some((each) => backendsInUse(each).length)) {
      withoutEndpoints.push(service);
    }
    if (frontends.some((each) => leavesSite(ruleset, each))) offSite.push(service);
    for (const kind of ruleset.overrides.size ? OVERRIDE_KINDS : []) {
      const endpoints = overriddenIn(frontends, kind);
      if (!endpoints.length) continue;
      const pods = overriddenPods(frontends, kind);
      lists[kind].push({ service, endpoints, ...pods && { pods } });
    }
  }
  return result;
}

function servedFrontends({ tables }: Ruleset, service: string): Frontend[] {
  return tables.flatMap(({ claims }) =>
    claims.of(service).filter((each) => claims.winner(each.id) === each)
  );
}
