import { counted } from "../../rules/diagnose/mod.ts";
import {
  type AppliedChange,
  type Endpoint,
  type EndpointSlice,
  sameJson,
} from "../../rules/model/mod.ts";
import type { Ruleset } from "../../rules/nft/mod.ts";
import type { Settings } from "../config/settings.ts";
import { type Committed, isEmpty } from "../dataplane/reconciler.ts";
import { type Finding, warning } from "../log/finding.ts";
import type { MetricSink } from "../metrics/registry.ts";
import type { SourceStatus } from "../sources/source.ts";
import type { Checkpoint } from "./checkpoint.ts";

/** Saves the source's changes after each commit, and reports failures to save. */
export class SavedStateRecorder {
  /** `current` is a function because new settings may bring another source, with its own file. */
  constructor(
    private readonly current: () => {
      readonly checkpoint: Checkpoint;
      readonly status?: SourceStatus;
    },
    metrics: MetricSink,
  ) {
    metrics.read(
      "counter",
      "edgeproxy_saved_state_write_failures_total",
      "Failures to save the state.",
      () => this.status().stateWriteFailures,
    );
  }

  status(): { stateWriteFailures: number } {
    return { stateWriteFailures: this.current().checkpoint.file.writeFailures };
  }

  *concerns({ settings }: { readonly settings: Settings }): Generator<Finding> {
    const { isFailing, writeFailures } = this.current().checkpoint.file;
    if (!isFailing) return;
    yield warning(
      "StateNotSaved",
      `${counted(writeFailures, "write")} of the state failed. Free space in ` +
        `${settings.savedState.directory}, or set --state-dir`,
    );
  }

  committed(commit: Committed): void {
    if (commit.scope === "adopted" || !commit.confirmed) return;
    const { confirmed, ruleset } = commit;
    // Changes at other sites are saved late, so that a fleet's churn does not wear out the flash.
    const canWait = isEmpty(commit) && confirmed.every((each) => isElsewhere(each, ruleset));
    this.current().checkpoint.record(confirmed, canWait);
  }

  tick(): void {
    const { checkpoint, status } = this.current();
    checkpoint.noteContact(status?.connected ?? false, status?.lastContact);
  }
}

/**
 * Whether a change affects only other sites' endpoints, of a Service that stays on the site or is
 * headless. An outage would put those out of reach anyway.
 */
function isElsewhere({ before, object }: AppliedChange, ruleset: Ruleset): boolean {
  const slices = [before, object].map((each) => each?.kind === "EndpointSlice" ? each : undefined);
  const either = slices[0] ?? slices[1];
  const isOnSite = either && siteTestFor(either, ruleset);
  if (!isOnSite) return false;
  const partOnSite = (slice?: EndpointSlice): unknown => {
    const endpoints = slice?.endpoints.filter(isOnSite);
    return endpoints?.length ? [slice!.service, slice!.ports, endpoints] : undefined;
  };
  return sameJson(partOnSite(slices[0]), partOnSite(slices[1]));
}

function siteTestFor(
  { service, family, headless }: EndpointSlice,
  ruleset: Ruleset,
): ((endpoint: Endpoint) => boolean) | undefined {
  const { state, context: { settings } } = ruleset;
  if (!headless) return ruleset.candidates(service, family).nearness?.isOnSite;
  // With a site label, the state has all of the site's Nodes.
  return settings.siteLabel ? ({ node }) => !node || state.nodes.has(node) : undefined;
}
