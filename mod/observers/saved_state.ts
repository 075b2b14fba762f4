import { type AppliedChange, type EndpointSlice, sameJson } from "../../rules/model/mod.ts";
import type { Ruleset } from "../../rules/nft/mod.ts";
import { isEmpty } from "../dataplane/reconciler.ts";
import type { Committed, Observed, Observer } from "./observer.ts";

/** Saves what the source has said, once the kernel has it. */
export class SavedStateRecorder implements Observer {
  constructor(private readonly agent: Observed) {}

  committed(commit: Committed): void {
    if (commit.scope === "adopted" || !commit.confirmed) return;
    const { confirmed, ruleset } = commit;
    // A fleet's churn must not wear out one shop's flash.
    const canWait = isEmpty(commit) && confirmed.every((each) => isElsewhere(each, ruleset));
    this.agent.checkpoint.record(confirmed, canWait);
  }

  tick(): void {
    const { source } = this.agent.view();
    this.agent.checkpoint.noteContact(source?.connected ?? false, source?.lastContact);
  }
}

/** Whether it concerns only other sites' endpoints, of a Service that keeps to the site. */
function isElsewhere({ before, object }: AppliedChange, ruleset: Ruleset): boolean {
  const slices = [before, object].map((each) => each?.kind === "EndpointSlice" ? each : undefined);
  const { service, family } = slices[0] ?? slices[1] ?? {};
  const nearness = service && family && ruleset.candidates(service, family).nearness;
  if (!nearness) return false;
  const partOnSite = (slice?: EndpointSlice): unknown => {
    const endpoints = slice?.endpoints.filter(nearness.isOnSite);
    return endpoints?.length ? [slice!.service, slice!.ports, endpoints] : undefined;
  };
  return sameJson(partOnSite(slices[0]), partOnSite(slices[1]));
}
