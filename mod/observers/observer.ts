import type { Announcement } from "../../rules/inspect/mod.ts";
import type { AppliedChange, Problem } from "../../rules/model/mod.ts";
import type { Ruleset } from "../../rules/nft/mod.ts";
import type { Dataplane } from "../dataplane/dataplane.ts";
import type { Commit, Reconciler } from "../dataplane/reconciler.ts";
import type { Concern, Inspectable, OutageRecord } from "../inspect/view.ts";
import type { Health } from "../serve/health.ts";
import type { Metrics } from "../serve/metrics.ts";
import type { Checkpoint } from "../state/checkpoint.ts";

interface Synced {
  readonly seconds: number;
  /** It undid another program's change. */
  readonly isRepair: boolean;
  /** The cluster has listed its Nodes, so ours should be among them. */
  readonly expectsNode: boolean;
  /** What the source has said since the last commit. Absent while the state is not its own. */
  readonly confirmed?: readonly AppliedChange[];
}

/** The kernel has the ruleset's rules: by a commit, or `adopted` as the last run left them. */
export type Committed =
  & { readonly ruleset: Ruleset }
  & (Commit & Synced | { readonly scope: "adopted"; readonly changes: readonly never[] });

/** Work that follows a commit. The next commit waits for these calls, but not for what they start. */
export interface Observer {
  committed(commit: Committed): void;
  /** The kernel is about to be given these rules, and may refuse them. */
  committing?(ruleset: Ruleset): void;
  /** Who holds each of the LAN's addresses. */
  announced?(): Announcement[] | undefined;
  outages?(): OutageRecord;
  /** What it finds amiss now, for `status` and the metrics. */
  concerns?(): readonly Concern[];
  /** Each second after a commit, in trouble or with `--announce`, and otherwise seldom. */
  tick?(): void;
  /** The host's addresses, or whether it forwards, may have changed. */
  hostChanged?(): void;
  /** Someone is about to read `concerns`, and waits a moment for this. */
  asked?(): void | Promise<void>;
  reloading?(done: Promise<void>): void;
  /** The operator wants other nodes to have what this one holds. */
  handOver?(): void;
  /** After the last commit. */
  close?(): void | Promise<void>;
}

/** What an observer may use of the agent. */
export interface Observed extends Inspectable {
  readonly dataplane: Dataplane;
  readonly reconciler: Reconciler;
  readonly checkpoint: Checkpoint;
  readonly health: Health;
  readonly metrics: Metrics;
  requestCommit(): void;
  /** Asks for a commit that reads the kernel's tables and corrects what differs. */
  requestRepair(): void;
  /** Logs it, counts it, and tells the Service's owner. */
  report(problem: Problem): void;
}
