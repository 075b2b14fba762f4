/** Whether all is well with the agent, and if not, what is not. */
import { type RulesetSummary, summaryOf } from "../../../rules/diagnose/mod.ts";
import { distinct, type Family } from "../../../rules/model/mod.ts";
import type { Observer } from "../../feature/observer.ts";
import type { AgentView, FeatureStatus } from "../../feature/view.ts";
import { droppedLogLines } from "../../log/mod.ts";
import type { SourceStatus } from "../../sources/source.ts";
import { concernsOf, describeConcern } from "./concerns.ts";

export interface StatusReport extends RulesetSummary, FeatureStatus {
  readonly healthy: boolean;
  /** Why it is not healthy, a sentence or two each. */
  readonly concerns: readonly string[];
  /** The same, as the labels of `edgeproxy_concerns`. */
  readonly reasons: readonly string[];
  readonly node: string;
  readonly families: readonly Family[];
  /** Less its times, for which `stateAgeSeconds` stands. */
  readonly source?: SourceStatus;
  readonly basis: AgentView["basis"];
  /** Since the source last showed the state to be current. */
  readonly stateAgeSeconds?: number;
  readonly lastCommit?: Moment & { readonly tookSeconds: number };
  readonly commitError?: string;
  readonly repairs: number;
  readonly lastRepair?: Moment;
  readonly droppedLogLines: number;
}

interface Moment {
  readonly at: string;
  readonly agoSeconds: number;
}

export function statusOf(
  view: AgentView,
  observers: readonly Observer[],
  now: number,
): StatusReport {
  const { settings, ruleset, source, basis, currentAt, commits } = view;
  const ago = (time: number): number => Math.max(0, now - time) / 1000;
  const moment = (time: number): Moment => ({
    at: new Date(time).toISOString(),
    agoSeconds: ago(time),
  });
  const summary = summaryOf(ruleset);
  const concerns = concernsOf({ ...view, now, troubles: summary }, observers);
  return {
    healthy: !concerns.length,
    concerns: concerns.map(describeConcern),
    reasons: distinct(concerns.map(({ check }) => check)),
    node: settings.rules.nodeName,
    families: ruleset?.context.families ?? [],
    ...featureStatusOf(observers),
    source: source &&
      { ...source, lastContact: undefined, currentAt: undefined, proofPeriodMs: undefined },
    basis,
    stateAgeSeconds: currentAt === undefined ? undefined : ago(currentAt),
    lastCommit: commits.last && { ...moment(commits.last.at), tookSeconds: commits.last.seconds },
    commitError: commits.error,
    repairs: commits.repairs,
    lastRepair: commits.lastRepair === undefined ? undefined : moment(commits.lastRepair),
    droppedLogLines: droppedLogLines(),
    ...summary,
  };
}

export function featureStatusOf(observers: readonly Observer[]): FeatureStatus {
  return Object.assign({}, ...observers.map((each) => each.status?.()));
}
