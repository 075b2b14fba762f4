/** Feeds the metrics: some at each commit, and the rest at a scrape. */
import { ANNOUNCEMENT_STATES } from "../../rules/inspect/announcements.ts";
import {
  leavesSite,
  overriddenIn,
  OVERRIDE_KINDS,
  type OverrideKind,
} from "../../rules/inspect/overridden.ts";
import { KINDS, siteOf } from "../../rules/model/mod.ts";
import { COUNTER_SETS, type Ruleset, type Table } from "../../rules/nft/mod.ts";
import type { Dataplane } from "../dataplane/dataplane.ts";
import { isEmpty } from "../dataplane/reconciler.ts";
import type { AgentView } from "../inspect/view.ts";
import type { Readings } from "../serve/metric_table.ts";
import type { Committed, Observed, Observer } from "./observer.ts";

const REASON_LABELS: Readonly<Record<OverrideKind, string>> = {
  withdrawn: "probe_failed",
  heldBack: "held_back",
  held: "held",
  moved: "moved",
  notListening: "not_listening",
};

export class CommitMetrics implements Observer {
  constructor(private readonly agent: Observed) {}

  committed(commit: Committed): void {
    if (commit.scope === "adopted") return;
    const { metrics } = this.agent;
    if (commit.isRepair) metrics.table.repairs.add(1);
    metrics.committed(commit.seconds, isEmpty(commit) ? undefined : commit.scope);
    for (const { object, before } of commit.confirmed ?? []) {
      if (object?.kind !== "EndpointSlice" || !object.triggered) continue;
      const isNew = before?.kind !== "EndpointSlice" || before.triggered !== object.triggered;
      if (isNew) metrics.programmed(object.family, object.triggered);
    }
  }
}

export async function readingsOf(view: AgentView, dataplane: Dataplane): Promise<Readings> {
  const { ruleset, source, currentAt } = view;
  const age = currentAt === undefined ? undefined : Math.max(0, Date.now() - currentAt) / 1000;
  const counting = ruleset?.context.settings.serviceCounters;
  const announced = view.announced?.();
  return {
    stateAgeSeconds: age,
    sourceConnected: source?.connected ?? false,
    kindsBehind: source?.behind ?? (source?.connected ? [] : KINDS),
    servicesLeftOut: ruleset?.leftOut.size ?? 0,
    endpointsWithdrawn:
      [...ruleset?.overrides.values() ?? []].flatMap((each) => each.deadPorts ?? []).length,
    ...ruleset && siteReadings(ruleset),
    announced: announced && Object.fromEntries(
      ANNOUNCEMENT_STATES.map((
        each,
      ) => [each, announced.filter(({ state }) => state === each).length]),
    ),
    stateWriteFailures: view.stateWriteFailures,
    noLocalEndpoints: Object.fromEntries(
      ruleset?.tables.map((table) => [table.family, withoutLocalEndpoints(table)]) ?? [],
    ),
    serviceConnections: counting ? await connectionCounts(ruleset, dataplane) : undefined,
  };
}

function siteReadings(ruleset: Ruleset): Partial<Readings> {
  const { state, context, overrides } = ruleset;
  const byService = overrides.size
    ? [...Map.groupBy(ruleset.frontends(), ({ service }) => service).values()]
    : [];
  const count = (kind: OverrideKind): number =>
    byService.reduce((sum, frontends) => sum + overriddenIn(frontends, kind).length, 0);
  const offSite = ruleset.frontends().filter((each) => leavesSite(ruleset, each));
  const site = siteOf(state, context);
  return {
    endpointsOverridden: Object.fromEntries(
      OVERRIDE_KINDS.map((kind) => [REASON_LABELS[kind], count(kind)]),
    ),
    servicesOffSite: new Set(offSite.map(({ service }) => service)).size,
    siteNodes: site && (site.value === undefined ? 0 : site.neighbours.length + 1),
  };
}

function withoutLocalEndpoints({ claims }: Table): { internal: number; external: number } {
  const [internal, external] = [new Set(), new Set()];
  for (const { selection, outsiderSelection, servicePort } of claims.winners()) {
    if (!selection.serving.length) continue;
    if (!selection.backends.length) internal.add(servicePort);
    if (outsiderSelection?.backends.length === 0) external.add(servicePort);
  }
  return { internal: internal.size, external: external.size };
}

async function connectionCounts(
  ruleset: Ruleset,
  dataplane: Dataplane,
): Promise<Map<string, number>> {
  const counts = new Map<string, number>();
  for (const { family, claims } of ruleset.tables) {
    for (const set of Object.values(COUNTER_SETS)) {
      for (const { key: id, packets } of await dataplane.readElements(family, set)) {
        const service = claims.winner(id)?.service.key;
        // With no counter, no figure is truer than 0.
        if (service && packets !== undefined) {
          counts.set(service, (counts.get(service) ?? 0) + packets);
        }
      }
    }
  }
  return counts;
}
