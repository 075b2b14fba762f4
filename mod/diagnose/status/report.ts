/**
 * Builds the agent's status report. `status --output json` prints it as it is, so its keys are
 * fixed.
 */
import { type RulesetSummary, summaryOf } from "../../../rules/diagnose/mod.ts";
import { distinct, type Family } from "../../../rules/model/mod.ts";
import type { Observer } from "../../feature/observer.ts";
import type { AgentView, FeatureStatus } from "../../feature/view.ts";
import { droppedLogLines } from "../../log/mod.ts";
import type { SourceStatus } from "../../sources/source.ts";
import { concernsOf, describeConcern } from "./concerns.ts";

export interface StatusReport extends RulesetSummary, FeatureStatus {
  readonly healthy: boolean;
  /** Why the agent is not healthy, in a sentence or two for each concern. */
  readonly concerns: readonly string[];
  /** The same concerns, as values of the `reason` label of `edgeproxy_concerns`. */
  readonly reasons: readonly string[];
  readonly node: string;
  readonly families: readonly Family[];
  /** The source's status, without the times that `stateAgeSeconds` replaces. */
  readonly source?: SourceStatus;
  readonly basis: AgentView["basis"];
  /** The time since the source last confirmed that the state was current. */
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
  const concerns = concernsOf({ ...view, now, issues: summary }, observers);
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
