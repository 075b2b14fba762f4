/** The metrics of the agent's core. Features and observers add their own beside their code. */
import { FAMILY_NAMES, KINDS, siteOf } from "../../rules/model/mod.ts";
import { COUNTER_SETS, type Ruleset, type Table } from "../../rules/nft/mod.ts";
import { BUILD } from "../config/build_info.ts";
import type { Dataplane } from "../dataplane/dataplane.ts";
import { type Committed, isEmpty } from "../dataplane/reconciler.ts";
import { CONCERN_REASONS, concernsOf } from "../diagnose/status/concerns.ts";
import type { Observer } from "../feature/observer.ts";
import type { Snapshot } from "../feature/view.ts";
import type { Lifetime, Lifetimes } from "../kube/credentials/credentials.ts";
import type { KubeProxyMetrics } from "../metrics/kube_proxy.ts";
import {
  type MetricSink,
  type Registry,
  type Sample,
  type Series,
  tally,
} from "../metrics/registry.ts";

export class CommitMetrics implements Observer {
  readonly #repairs: Series;

  constructor(registry: MetricSink, private readonly metrics: KubeProxyMetrics) {
    this.#repairs = registry.counter(
      "edgeproxy_repairs_total",
      "Times the rules were restored after other software changed them.",
    );
  }

  committed(commit: Committed): void {
    if (commit.scope === "adopted") return;
    const { metrics } = this;
    if (commit.isRepair) this.#repairs.add(1);
    metrics.committed(commit.seconds, isEmpty(commit) ? undefined : commit.scope);
    for (const { object, before } of commit.confirmed ?? []) {
      if (object?.kind !== "EndpointSlice" || !object.triggered) continue;
      const isNew = before?.kind !== "EndpointSlice" || before.triggered !== object.triggered;
      if (isNew) metrics.programmed(object.family, object.triggered);
    }
  }
}

export interface Measured {
  readonly observers: readonly Observer[];
  readonly dataplane: Dataplane;
  lifetimes(): Lifetimes | undefined;
}

// deno-fmt-ignore
export function addAgentMetrics(metrics: Registry<Snapshot>, agent: Measured): void {
  metrics.read("gauge", "edgeproxy_info",
    "1, with the node, its site and the build.", identity);
  metrics.read("gauge", "edgeproxy_concerns",
    "The concerns that status lists, by reason.",
    (now) => tally("reason", CONCERN_REASONS, concernsOf(now, agent.observers).map(({ check }) => check)));
  metrics.read("gauge", "edgeproxy_state_age_seconds",
    "Time since the source last confirmed the state.", stateAge);
  metrics.read("gauge", "edgeproxy_source_connected",
    "1 while changes arrive as they happen.", ({ source }) => Number(source?.connected ?? false));
  metrics.read("gauge", "edgeproxy_source_behind",
    "1 for each kind of object whose changes are not arriving.",
    ({ source }) => tally("kind", KINDS, source?.behind ?? (source?.connected ? [] : KINDS)));
  metrics.read("gauge", "edgeproxy_credential_expiry_timestamp_seconds",
    "When each credential expires.", () => byCredential(agent, ({ until }) => until));
  metrics.read("gauge", "edgeproxy_credential_lifetime_seconds",
    "The length of each credential's validity.", () => byCredential(agent, ({ from = NaN, until }) => until - from));
  metrics.read("gauge", "edgeproxy_services_left_out",
    "Services that are left out of the rules, wholly or in part.",
    ({ issues }) => new Set(issues.problems.map(({ service }) => service)).size);
  metrics.read("gauge", "edgeproxy_services_without_endpoints",
    "Services with no endpoint in use.", ({ issues }) => issues.withoutEndpoints.length);
  metrics.read("counter", "edgeproxy_service_connections_total",
    "New connections to each Service through this node.", (now) => byService(now, agent.dataplane));
  metrics.read("gauge", "kubeproxy_sync_proxy_rules_no_local_endpoints_total",
    "Service ports with a Local policy and no endpoint on this node.", byFamilyAndPolicy);
}

function identity({ ruleset, settings }: Snapshot): Sample[] {
  const site = ruleset && siteOf(ruleset.state, ruleset.context);
  return [{
    labels: { node: settings.rules.nodeName, site: site?.value ?? "", ...BUILD },
    value: 1,
  }];
}

/** With no state yet, it is the age of the process, so that an alert on it still fires. */
function stateAge({ now, currentAt }: Snapshot): number {
  return Math.max(0, currentAt === undefined ? performance.now() : now - currentAt) / 1000;
}

function byCredential(agent: Measured, milliseconds: (lifetime: Lifetime) => number): Sample[] {
  return Object.entries(agent.lifetimes() ?? {})
    .map(([credential, each]) => ({
      labels: { credential },
      value: each && milliseconds(each) / 1000,
    }))
    .filter(({ value }) => value);
}

function byFamilyAndPolicy({ ruleset }: Snapshot): Sample[] {
  return (ruleset?.tables ?? []).flatMap((table) =>
    Object.entries(withoutLocalEndpoints(table)).map(([policy, value]) => ({
      labels: { ip_family: FAMILY_NAMES[table.family], traffic_policy: policy },
      value,
    }))
  );
}

async function byService({ ruleset }: Snapshot, dataplane: Dataplane): Promise<Sample[]> {
  if (!ruleset?.context.settings.serviceCounters) return [];
  return Array.from(await connectionCounts(ruleset, dataplane), ([key, value]) => {
    const [namespace, name] = key.split("/");
    // Prometheus renames "namespace" and "service", which its own discovery sets.
    return { labels: { service_namespace: namespace, service_name: name }, value };
  });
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
        // The kernel gave no counter, and no sample is better than a false 0.
        if (service && packets !== undefined) {
          counts.set(service, (counts.get(service) ?? 0) + packets);
        }
      }
    }
  }
  return counts;
}
