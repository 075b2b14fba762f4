/** What the agent reports about its site: the fields and concerns of `status`, and the metrics. */
import {
  counted,
  describeUnconfirmed,
  everyBackendOf,
  OVERRIDE_KINDS,
  type OverrideKind,
} from "../../rules/diagnose/mod.ts";
import { siteOf } from "../../rules/model/mod.ts";
import { withOwnBackends } from "../../rules/select/mod.ts";
import type { PeerState } from "../../rules/site/mod.ts";
import type { AgentContext } from "../feature/feature.ts";
import type { Observer } from "../feature/observer.ts";
import type { FeatureStatus, Snapshot } from "../feature/view.ts";
import { type Finding, warning } from "../log/finding.ts";
import type { Registry, Sample } from "../metrics/registry.ts";

declare module "../feature/view.ts" {
  interface FeatureStatus {
    /** Absent without `--site-label`. Its `value` is absent where this node lacks the label. */
    readonly site?: {
      readonly label: string;
      readonly value?: string;
      readonly nodes: readonly string[];
    };
    // These three are absent while `--pod-addresses` is empty.
    readonly cache?: { readonly directory: string; readonly sandboxes: number };
    readonly peers?: readonly PeerStatus[];
    /** The limit on peers has been reached, so discovery has stopped. */
    readonly peersAreCapped?: boolean;
  }
}

export interface PeerStatus {
  readonly name: string;
  readonly address?: string;
  readonly state: PeerState;
  /** Why the last request to its agent failed. */
  readonly error?: string;
  /** It has rebooted, or may have, and its kubelet has not reported since. */
  readonly unconfirmed: boolean;
}

const REASON_LABELS: Readonly<Record<OverrideKind, string>> = {
  nodeDown: "node_down",
  nodeFlapping: "node_flapping",
  withdrawn: "probe_failed",
  heldBack: "held_back",
  held: "held",
  moved: "moved",
  notListening: "not_listening",
};

export class SiteStatus implements Observer {
  constructor(private readonly agent: Pick<AgentContext, "view" | "metrics">) {
    addMetrics(agent.metrics);
  }

  status(): FeatureStatus {
    const { ruleset, settings } = this.agent.view();
    const site = ruleset && siteOf(ruleset.state, ruleset.context);
    if (!site) return {};
    const nodes = [settings.rules.nodeName, ...site.peers.map(({ key }) => key)].sort();
    return { site: { label: site.label, value: site.value, nodes } };
  }

  *concerns({ ruleset, issues }: Snapshot): Generator<Finding> {
    if (!ruleset) return;
    const site = siteOf(ruleset.state, ruleset.context);
    if (site && site.value === undefined) {
      yield warning(
        "NoSiteLabel",
        `This node has no label ${site.label}, so it is on no site. Label its Node`,
      );
    }
    for (
      const [reason, { length }, what] of [
        ["ProbesFailing", issues.withdrawn, "fail their probes"],
        [
          "EndpointsHeld",
          issues.held,
          "are held: the cluster marked them unready while the site was unreachable",
        ],
        ["EndpointsStarting", issues.notListening, "have restarted, and do not listen yet"],
      ] as const
    ) if (length) yield warning(reason, `Endpoints of ${counted(length, "Service")} ${what}`);
    if (!issues.heldBack.length) return;
    for (
      const reason of describeUnconfirmed(
        withOwnBackends(ruleset.frontends()).flatMap(everyBackendOf),
      )
    ) {
      yield warning("EndpointsHeldBack", reason);
    }
  }
}

// deno-fmt-ignore
function addMetrics(metrics: Registry<Snapshot>): void {
  metrics.read("gauge", "edgeproxy_endpoints_withdrawn",
    "Endpoints withdrawn by offline probes.",
    ({ ruleset }) => [...ruleset?.overrides.values() ?? []].flatMap((each) => each.deadPorts ?? []).length);
  metrics.read("gauge", "edgeproxy_endpoints_overridden",
    "Endpoints that this node treats differently from how the cluster lists them, by reason.", overriddenByReason);
  metrics.read("gauge", "edgeproxy_services_off_site",
    "Services that prefer the site, and are sent to another.", ({ issues }) => issues.offSite.length);
  metrics.read("gauge", "edgeproxy_site_nodes",
    "Nodes of this site; 0 if this node lacks the site label.", siteSize);
}

/** An endpoint counts once for each Service that lists it. */
function overriddenByReason({ issues }: Snapshot): Sample[] {
  return OVERRIDE_KINDS.map((kind) => ({
    labels: { reason: REASON_LABELS[kind] },
    value: issues[kind].reduce((sum, { endpoints }) => sum + endpoints.length, 0),
  }));
}

function siteSize({ ruleset }: Snapshot): number | undefined {
  const site = ruleset && siteOf(ruleset.state, ruleset.context);
  return site && (site.value === undefined ? 0 : site.peers.length + 1);
}
