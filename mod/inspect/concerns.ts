/** What is not well with the agent. `status` gives the words, and a metric counts the reasons. */
import type { Announcement } from "../../rules/inspect/announcements.ts";
import type { Troubles } from "../../rules/inspect/census.ts";
import { describeDoubts, everyBackendOf } from "../../rules/inspect/overridden.ts";
import { counted } from "../../rules/inspect/words.ts";
import { distinct, siteOf } from "../../rules/model/mod.ts";
import { withOwnBackends } from "../../rules/select/mod.ts";
import { unservedListeners } from "../serve/binding.ts";
import type { SourceStatus } from "../sources/source.ts";
import type { AgentView, Concern } from "./view.ts";

export type { Concern };

/** A link that keeps up shows the state to be current within this long, or soon after a ping. */
const LATE_SECONDS = 30;
const PING_MARGIN_SECONDS = 10;
const MOST_OF_A_KIND = 5;

export function concernsOf(
  view: AgentView,
  troubles: Troubles,
  announced: readonly Announcement[] | undefined,
  now: number,
): Concern[] {
  return [
    ...stalenessOf(view, now),
    ...nodeConcerns(view, troubles),
    ...siteConcerns(view, troubles),
    ...firstOf("PortUnserved", unservedListeners(), "ports cannot be opened: see the log"),
    ...firstOf(
      "NotAnnounced",
      distinct(announced?.flatMap(({ problem }) => problem?.message ?? []) ?? []),
      "addresses have problems: see edgeproxy services",
    ),
    ...view.observedConcerns?.() ?? [],
  ].map(({ reason, message }) => ({ reason, message: sentence(message) }));
}

/** Why the agent's idea of the Services may not be the source's, or the kernel's. */
export function caveatsOf(view: AgentView, now = Date.now()): string[] {
  return [...stalenessOf(view, now)].map(({ message }) => sentence(message));
}

function* stalenessOf(view: AgentView, now: number): Generator<Concern> {
  const { source, basis, commits, currentAt = now } = view;
  const age = Math.floor((now - currentAt) / 1000);
  if (source?.error) yield concern("SourceFailing", source.error);
  else if (source && !source.connected) {
    yield concern("SourceFailing", `The agent is not connected to ${source.location}`);
  } else if (source && basis === "source" && age > lateSeconds(source)) {
    const why = source.type === "cluster"
      ? `The link to ${source.location} is too thin or too busy for them: give it priority, or ` +
        "narrow --service-selector"
      : `${source.location} is still being read: divide large files, or check the disk`;
    yield concern("SourceLate", `Changes arrive up to ${age} seconds late. ${why}`);
  }
  if (basis === "none") yield concern("NoRules", "The agent has made no rules yet");
  if (basis === "saved") {
    yield concern("RulesUnconfirmed", "The rules are from saved state, until the source answers");
  }
  if (basis === "kernel") {
    yield concern(
      "RulesUnconfirmed",
      "The rules are the last run's until the source answers, and the saved state may be a " +
        "little older than they are",
    );
  }
  if (commits.error) {
    yield concern(
      "CommitsFailing",
      `Commits fail, so the kernel keeps older rules: ${commits.error}`,
    );
  } else if (view.commitIsOverdue?.()) {
    yield concern(
      "CommitsLate",
      "A change has waited for the kernel for over twice syncPeriod. Look for a program that " +
        "keeps nftables busy",
    );
  }
}

function lateSeconds({ proofPeriodMs = 0 }: SourceStatus): number {
  return Math.max(LATE_SECONDS, proofPeriodMs / 1000 + PING_MARGIN_SECONDS);
}

function* nodeConcerns(view: AgentView, { problems }: Troubles): Generator<Concern> {
  const { ruleset, settings, source } = view;
  // Manifests need no Node.
  const expectsNode = !settings.manifests && !source?.behind?.includes("Node");
  if (ruleset && !ruleset.context.nodeExists && expectsNode) {
    yield concern(
      "NoNode",
      `No Node is called ${settings.rules.nodeName}, so Local policies may find no endpoint. ` +
        "Set --hostname-override to the Node's name",
    );
  }
  for (const { addresses, remark } of ruleset?.context.strayPrimaries ?? []) {
    if (!addresses.length) yield concern("NoPrimaryAddress", remark!);
  }
  const troubled = new Set(problems.map(({ service }) => service)).size;
  if (troubled) {
    yield concern("ServicesLeftOut", `${counted(troubled, "Service")} cannot be served as written`);
  }
  if (view.stateWritesFailing) {
    yield concern(
      "StateNotSaved",
      `${counted(view.stateWriteFailures, "write")} of the state failed. Free space in ` +
        `${settings.savedState.directory}, or set --state-dir`,
    );
  }
}

function* siteConcerns(view: AgentView, troubles: Troubles): Generator<Concern> {
  const { ruleset, overrideConcerns } = view;
  for (const message of overrideConcerns?.() ?? []) yield concern("PodsNotFound", message);
  if (!ruleset) return;
  const site = siteOf(ruleset.state, ruleset.context);
  if (site && site.value === undefined) {
    yield concern(
      "NoSiteLabel",
      `This node has no label ${site.label}, so it is on no site. Label its Node`,
    );
  }
  for (
    const [reason, { length }, what] of [
      ["ProbesFailing", troubles.withdrawn, "fail their probes"],
      [
        "EndpointsHeld",
        troubles.held,
        "are held: the cluster wrote them off while it could not hear the site",
      ],
      ["EndpointsStarting", troubles.notListening, "have restarted, and do not listen yet"],
    ] as const
  ) if (length) yield concern(reason, `Endpoints of ${counted(length, "Service")} ${what}`);
  if (!troubles.heldBack.length) return;
  for (
    const doubt of describeDoubts(withOwnBackends(ruleset.frontends()).flatMap(everyBackendOf))
  ) {
    yield concern("EndpointsHeldBack", doubt);
  }
}

/** One cause, such as a link that is down, may stop a thousand addresses. */
function firstOf(reason: Concern["reason"], messages: string[], others: string): Concern[] {
  const rest = messages.length - MOST_OF_A_KIND;
  const shown = rest > 1 ? [...messages.slice(0, -rest), `${rest} more ${others}`] : messages;
  return shown.map((message) => concern(reason, message));
}

function concern(reason: Concern["reason"], message: string): Concern {
  return { reason, message };
}

function sentence(text: string): string {
  return /[.?!]$/.test(text) ? text : `${text}.`;
}
