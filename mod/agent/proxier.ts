import { type NodeContext, nodeContext } from "../../rules/model/node_context.ts";
import type { Family, RuleSettings } from "../../rules/model/objects.ts";
import type { Host } from "../../rules/model/primary_address.ts";
import { sameJson } from "../../rules/model/values.ts";
import { isWhole } from "../../rules/nft/reconcile.ts";
import type { Ruleset } from "../../rules/nft/ruleset.ts";
import {
  changedAddresses,
  holdLocalPods,
  mergeOverrides,
  NO_OVERRIDES,
  type Overrides,
} from "../../rules/select/overrides.ts";
import type { Settings } from "../config/settings.ts";
import { type Commit, Committer } from "../dataplane/committer.ts";
import { RETIREMENT_MS } from "../dataplane/retired_parts.ts";
import type { AgentView, CommitRecord } from "../inspect/view.ts";
import { readHost } from "../kernel/host_addresses.ts";
import { readTable } from "../kernel/nftables/dump.ts";
import type { Transactions } from "../kernel/nftables/libnftables.ts";
import type { Disturbance } from "../kernel/nftables/monitor.ts";
import { log } from "../log/log.ts";
import { describeError } from "../log/operator_error.ts";
import type { Health } from "../serve/health.ts";
import type { Metrics } from "../serve/metrics.ts";
import type { Feed } from "./feed.ts";
import { Runner } from "./runner.ts";

/** Until what the kernel has refused is offered again. */
const FIRST_RETRIAL_MS = 5000;
const LAST_RETRIAL_MS = 300_000;

export interface ProxierParts {
  readonly nft: Transactions;
  readonly health: Health;
  readonly metrics: Metrics;
  /** The kernel has rules: those of `commit`, or with none, those that the last run left. */
  inPlace(ruleset: Ruleset, commit?: Commit): void;
  failed(error: unknown): Promise<void>;
}

/** The loop: takes what has changed, commits it, and repairs what others have damaged. */
export class Proxier {
  readonly runner = new Runner(() => this.#step());
  readonly committer: Committer;
  feed: Feed;
  basis: AgentView["basis"] = "none";
  commits: CommitRecord = { repairs: 0 };
  readonly #parts: ProxierParts;
  #nextFeed?: Feed;
  #rules: RuleSettings;
  #trustsSavedPods = false;
  #knowsNode = false;
  #host: Host;
  #withdrawn = NO_OVERRIDES;
  #held = NO_OVERRIDES;
  /** Absent once something that it is made from has changed. */
  #context?: NodeContext;
  /** Whether others have changed our tables; `perhaps` where notifications were lost. */
  #disturbed?: "surely" | "perhaps";
  #retirement?: ReturnType<typeof setTimeout>;
  #retrial?: ReturnType<typeof setTimeout>;
  #retrials = 0;

  constructor(feed: Feed, settings: Settings, families: readonly Family[], parts: ProxierParts) {
    this.feed = feed;
    this.#parts = parts;
    this.#rules = settings.rules;
    this.#host = readHost(families);
    this.committer = new Committer(parts.nft, (error) => {
      log.debug("The kernel refused a transaction", { error });
      parts.metrics.commitFailed();
    });
  }

  /** Programs the saved state, unless the kernel's rules are from this boot and may be newer. */
  async startFromSaved(): Promise<void> {
    const { saved, state } = this.feed;
    if (!saved) return;
    const ruleset = this.committer.assume(state, this.#currentContext(), this.#held);
    if (this.feed.wasConfirmedInThisBoot && isInPlace(ruleset)) {
      log.info("The last run's rules stay as they are until the cluster answers");
      this.basis = "kernel";
      this.#parts.health.updated();
      this.#parts.inPlace(ruleset);
    } else {
      this.basis = "saved";
      await this.runner.runNow();
    }
  }

  /** With a `feed`, the present one is served until the new one has its full lists. */
  configure(settings: Settings, feed?: Feed): void {
    this.#rules = settings.rules;
    this.#trustsSavedPods = settings.savedState.trustPodAddresses;
    this.runner.minPeriodMs = settings.minSyncPeriodMs;
    this.#nextFeed = feed ?? this.#nextFeed;
    this.#contextChanged();
  }

  rereadHost(families = this.#host.families): void {
    const host = readHost(families);
    if (JSON.stringify(host) === JSON.stringify(this.#host)) return;
    this.#host = host;
    this.#contextChanged();
  }

  withdraw(withdrawn: Overrides): void {
    this.#withdrawn = withdrawn;
    this.#request("change");
  }

  disturbed({ certain, rulesAdded }: Disturbance): void {
    this.committer.doubtKernel(rulesAdded);
    this.#disturbed = certain ? "surely" : this.#disturbed ?? "perhaps";
    if (certain) this.#parts.metrics.queued();
    this.#request("repair");
  }

  sourceChanged(): void {
    const lostSavedState = this.feed.saved && this.feed.state !== this.committer.ruleset?.state;
    if (lostSavedState) this.#contextChanged();
    else if ((this.#nextFeed ?? this.feed).queue.isComplete) this.#request("change");
  }

  async stop(): Promise<void> {
    clearTimeout(this.#retirement);
    clearTimeout(this.#retrial);
    await this.runner.stop();
  }

  #contextChanged(): void {
    this.#context = undefined;
    this.#request("change");
  }

  #request(reason: "change" | "repair"): void {
    if (this.basis === "none" && !(this.#nextFeed ?? this.feed).queue.isComplete) return;
    this.#parts.health.queued();
    this.runner.request(reason);
  }

  #currentContext(): NodeContext {
    const { state, saved, node, nodeName } = this.feed;
    if (this.#context) return this.#context;
    this.#context = nodeContext({ ...this.#rules, nodeName }, state, this.#host, {
      formerNode: node,
      sightings: this.feed.sightings(this.#host),
    });
    const holds = saved?.rebooted && !this.#trustsSavedPods;
    this.#held = holds ? holdLocalPods(state, this.#context, this.#host) : NO_OVERRIDES;
    return this.#context;
  }

  async #step(): Promise<boolean> {
    const start = performance.now();
    const disturbed = this.#disturbed;
    this.#disturbed = undefined;
    try {
      this.#catchUp();
      const context = this.#currentContext();
      const { feed, committer } = this;
      const overrides = mergeOverrides([this.#held, this.#withdrawn]);
      if (this.basis === "kernel" && feed.saved && disturbed !== "surely") {
        const kept = committer.ruleset!;
        const isSame = kept.state === feed.state && sameJson(context, kept.context) &&
          !changedAddresses(kept.overrides, overrides).length;
        if (isSame && (!disturbed || isInPlace(kept))) return this.#upToDate();
      }
      const commit = await committer.commit(feed.state, context, overrides);
      this.#committed(commit, disturbed !== undefined, (performance.now() - start) / 1000);
      return this.#upToDate();
    } catch (error) {
      this.#disturbed ??= disturbed;
      const message = describeError(error);
      if (message !== this.commits.error) {
        log.error(`Cannot commit, so the last good rules stay while this is retried: ${message}`);
      }
      this.commits = { ...this.commits, error: message };
      await this.#parts.failed(error);
      return false;
    }
  }

  #catchUp(): void {
    if (this.#nextFeed?.queue.isComplete) {
      [this.feed, this.#nextFeed, this.#context] = [this.#nextFeed, undefined, undefined];
    }
    const wasSaved = this.feed.saved;
    const changes = this.feed.catchUp();
    // A list that lacks the Node changes nothing, and is news even so.
    const knewNode = this.#knowsNode;
    this.#knowsNode = this.feed.queue.hasListed("Node");
    const touchesContext = knewNode !== this.#knowsNode ||
      changes.some(({ kind }) => kind === "Node" || kind === "ServiceCIDR");
    if (touchesContext || wasSaved !== this.feed.saved) this.#context = undefined;
  }

  #committed(commit: Commit, isRepair: boolean, seconds: number): void {
    const { metrics } = this.#parts;
    const ruleset = this.committer.ruleset!;
    const basis = this.feed.saved ? "saved" : "source";
    if (basis !== this.basis || !this.commits.last) {
      const from = basis === "saved" ? "the saved state" : this.feed.status?.location;
      log.info(`The rules are in place, from ${from}`, { services: ruleset.state.services.size });
    } else if (this.commits.error) log.info("Commits succeed again");
    log.debug("Committed", { scope: commit.scope, ms: Math.round(seconds * 1e4) / 10 });

    this.basis = basis;
    this.commits = { ...this.commits, last: { at: Date.now(), seconds }, error: undefined };
    if (isRepair && commit.scope === "full" && commit.changed) {
      log.warn("Another program changed edgeproxy's rules, and they have been repaired");
      this.commits = { ...this.commits, repairs: this.commits.repairs + 1, lastRepair: Date.now() };
      metrics.repaired();
    }
    metrics.committed(seconds, commit.scope);
    for (const { object, before } of this.feed.committed()) {
      if (object?.kind !== "EndpointSlice" || !object.triggered) continue;
      const isNew = before?.kind !== "EndpointSlice" || before.triggered !== object.triggered;
      if (isNew) metrics.programmed(object.family, object.triggered);
    }
    this.#parts.inPlace(ruleset, commit);
    this.#planRetirement();
    this.#planRetrial();
  }

  #planRetrial(): void {
    if (!this.committer.hasRefusals) return void (this.#retrials = 0);
    this.#retrial ??= setTimeout(async () => {
      const isMended = await this.runner.mutex.run(() => this.committer.reconsider())
        .catch((error) => log.warn(`Cannot try refused rules again: ${describeError(error)}`));
      this.#retrial = undefined;
      if (isMended) this.#request("change");
      else this.#planRetrial();
    }, Math.min(LAST_RETRIAL_MS, FIRST_RETRIAL_MS * 2 ** this.#retrials++));
  }

  #upToDate(): true {
    this.#parts.health.updated();
    if (this.runner.isWanted) this.#parts.health.queued();
    return true;
  }

  #planRetirement(): void {
    const { writer } = this.committer;
    if (this.#retirement !== undefined || writer.retired.isEmpty) return;
    this.#retirement = setTimeout(async () => {
      await this.runner.mutex.run(() => writer.deleteRetired()).catch((error) => {
        log.warn(`Cannot delete unused chains and maps, which do no harm: ${describeError(error)}`);
        this.#parts.metrics.cleanupFailed();
      });
      this.#retirement = undefined;
      this.#planRetirement();
    }, RETIREMENT_MS + 10);
  }
}

function isInPlace({ tables }: Ruleset): boolean {
  return tables.every((table) => isWhole(table, readTable(table.family)));
}
