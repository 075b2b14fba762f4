/** Whether all is well with the agent, and if not, what is not. */
import {
  type Announcement,
  type Census,
  censusOf,
  counted,
  describeDoubts,
  everyBackendOf,
} from "../../rules/inspect/mod.ts";
import { distinct, type Family, type Site, siteOf } from "../../rules/model/mod.ts";
import type { SourceStatus } from "../sources/source.ts";
import type { AgentView } from "./view.ts";

const MOST_ADDRESS_CONCERNS = 5;

export interface StatusReport extends Census {
  readonly healthy: boolean;
  /** Why it is not healthy, a sentence or two each. */
  readonly concerns: readonly string[];
  readonly node: string;
  readonly families: readonly Family[];
  /** Absent without `--site-label`; its `value` is absent where this node lacks the label. */
  readonly site?: {
    readonly label: string;
    readonly value?: string;
    readonly nodes: readonly string[];
  };
  /** Absent without `--announce`. */
  readonly announced?: readonly Announcement[];
  /** Less `lastContact`, which `stateAgeSeconds` gives. */
  readonly source?: SourceStatus;
  readonly basis: AgentView["basis"];
  /** Since the source last showed the state to be current. */
  readonly stateAgeSeconds?: number;
  readonly lastCommit?: Moment & { readonly tookSeconds: number };
  readonly commitError?: string;
  readonly repairs: number;
  readonly lastRepair?: Moment;
  readonly stateWriteFailures: number;
}

interface Moment {
  readonly at: string;
  readonly agoSeconds: number;
}

export function statusOf(view: AgentView, now: number): StatusReport {
  const { settings, ruleset, source, basis, currentAt, commits, stateWriteFailures } = view;
  const ago = (time: number): number => Math.max(0, now - time) / 1000;
  const moment = (time: number): Moment => ({
    at: new Date(time).toISOString(),
    agoSeconds: ago(time),
  });
  const census = censusOf(ruleset);
  const site = ruleset && siteOf(ruleset.state, ruleset.context);
  const announced = view.announced?.();
  const concerns = [
    ...caveatsOf(view),
    ...concernsOf(view, census),
    ...siteConcerns(view, census, site),
    ...announcementConcerns(announced),
  ];
  return {
    healthy: !concerns.length,
    concerns,
    node: settings.rules.nodeName,
    families: ruleset?.context.families ?? [],
    site: site && {
      label: site.label,
      value: site.value,
      nodes: [settings.rules.nodeName, ...site.neighbours.map(({ key }) => key)].sort(),
    },
    announced,
    source: source && { ...source, lastContact: undefined },
    basis,
    stateAgeSeconds: currentAt === undefined ? undefined : ago(currentAt),
    lastCommit: commits.last && { ...moment(commits.last.at), tookSeconds: commits.last.seconds },
    commitError: commits.error,
    repairs: commits.repairs,
    lastRepair: commits.lastRepair === undefined ? undefined : moment(commits.lastRepair),
    stateWriteFailures,
    ...census,
  };
}

/** Why the agent's idea of the Services may not be the source's, or the kernel's. */
export function caveatsOf({ source, basis, commits }: AgentView): string[] {
  const caveats: string[] = [];
  if (source?.error) caveats.push(sentence(source.error));
  else if (source && !source.connected) {
    caveats.push(`The agent is not connected to ${source.location}.`);
  }
  if (basis === "none") caveats.push("The agent has made no rules yet.");
  if (basis === "saved") caveats.push("The rules are from saved state, until the source answers.");
  if (basis === "kernel") {
    caveats.push(
      "The rules are the last run's until the source answers, and the saved state may be a little older than they are.",
    );
  }
  if (commits.error) {
    caveats.push(sentence(`Commits fail, so the kernel keeps older rules: ${commits.error}`));
  }
  return caveats;
}

function concernsOf(
  { ruleset, settings, source, stateWriteFailures, stateWritesFailing }: AgentView,
  census: Census,
): string[] {
  const concerns: string[] = [];
  // Manifests need no Node.
  const expectsNode = !settings.manifests && !source?.behind?.includes("Node");
  if (ruleset && !ruleset.context.nodeExists && expectsNode) {
    concerns.push(
      `No Node is called ${settings.rules.nodeName}, so Local policies may find no endpoint. Set --hostname-override to the Node's name.`,
    );
  }
  for (const { addresses, remark } of ruleset?.context.strayPrimaries ?? []) {
    if (!addresses.length) concerns.push(sentence(remark!));
  }
  const troubled = new Set(census.problems.map(({ service }) => service)).size;
  if (troubled) concerns.push(`${counted(troubled, "Service")} cannot be served as written.`);
  if (stateWritesFailing) {
    const failed = `${counted(stateWriteFailures, "write")} of the state failed`;
    concerns.push(`${failed}. Free space in ${settings.savedState.directory}, or set --state-dir.`);
  }
  return concerns;
}

function siteConcerns(
  { ruleset, overrideConcerns }: AgentView,
  census: Census,
  site?: Site,
): string[] {
  const concerns = [...overrideConcerns?.() ?? []];
  if (!ruleset) return concerns;
  if (site && site.value === undefined) {
    concerns.push(`This node has no label ${site.label}, so it is on no site. Label its Node.`);
  }
  const ofServices = ({ length }: readonly unknown[], what: string): void => {
    if (length) concerns.push(`Endpoints of ${counted(length, "Service")} ${what}.`);
  };
  ofServices(census.withdrawn, "fail their probes");
  ofServices(census.held, "are held: the cluster wrote them off while it could not hear the site");
  ofServices(census.notListening, "have restarted, and do not listen yet");
  const backends = census.heldBack.length ? [...ruleset.frontends()].flatMap(everyBackendOf) : [];
  return concerns.concat(describeDoubts(backends));
}

/** One cause, such as a link that is down, may stop a thousand addresses. */
function announcementConcerns(announced: readonly Announcement[] = []): string[] {
  const problems = distinct(announced.flatMap(({ problem }) => problem?.message ?? [])).map(
    sentence,
  );
  const rest = problems.length - MOST_ADDRESS_CONCERNS;
  return rest > 1
    ? [...problems.slice(0, -rest), `${rest} more addresses have problems: see edgeproxy services.`]
    : problems;
}

function sentence(text: string): string {
  return /[.?!]$/.test(text) ? text : `${text}.`;
}
