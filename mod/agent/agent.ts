import type { Family } from "../../rules/model/objects.ts";
import type { Ruleset } from "../../rules/nft/ruleset.ts";
import type { Settings } from "../config/settings.ts";
import { type Commit, UnsuitableKernel } from "../dataplane/committer.ts";
import type { AgentView, Inspectable } from "../inspect/view.ts";
import { watchAddresses } from "../kernel/host_addresses.ts";
import { readTable } from "../kernel/nftables/dump.ts";
import { Libnftables } from "../kernel/nftables/libnftables.ts";
import { NftMonitor } from "../kernel/nftables/monitor.ts";
import { KernelFiles } from "../kernel/sysctl.ts";
import { configureLog, log } from "../log/log.ts";
import { describeError, OperatorError } from "../log/operator_error.ts";
import { AffinitySweeper } from "../observers/affinity.ts";
import { FlowSweeper } from "../observers/flows.ts";
import { MemoryRelease } from "../observers/memory.ts";
import { NodePorts } from "../observers/node_ports.ts";
import { ProblemLog } from "../observers/problems.ts";
import { Supervision } from "../observers/systemd.ts";
import { OfflineProbes } from "../overrides/probes.ts";
import { Health } from "../serve/health.ts";
import { type Listeners, startListeners } from "../serve/listeners.ts";
import { Metrics } from "../serve/metrics.ts";
import * as kernelSetup from "../setup/agent_start.ts";
import { hostFamilies } from "../setup/families.ts";
import { openSource } from "../sources/open.ts";
import { Feed } from "./feed.ts";
import { startInspection } from "./inspection.ts";
import { Proxier } from "./proxier.ts";
import { readingsOf } from "./readings.ts";

/** Puts the parts together, from start to stop. */
export class Agent implements Inspectable {
  readonly supervision = new Supervision(this);
  readonly #nft = Libnftables.open();
  readonly #metrics = new Metrics(() =>
    readingsOf(this.view(), this.#proxier?.committer.leftOut.size ?? 0)
  );
  readonly #flows = new FlowSweeper(this.#metrics);
  readonly #affinity = new AffinitySweeper(this.#nft);
  readonly #problems = new ProblemLog((problem) => {
    this.#metrics.problem(problem.reason);
    this.#feed.report(problem);
  });
  readonly #probes = new OfflineProbes(this, (withdrawn) => this.#proxier?.withdraw(withdrawn));
  readonly #memory = new MemoryRelease();
  readonly #ended = Promise.withResolvers<void>();
  readonly #health: Health;
  readonly #nodePorts: NodePorts;
  #settings: Settings;
  #feed: Feed;
  #proxier?: Proxier;
  #listeners?: Promise<Listeners | undefined>;
  #hasRules = false;
  /** Settles once the present feed may be replaced: it has been started, and the former closed. */
  #feedIsOpen: Promise<unknown>;
  readonly #started = Promise.withResolvers<void>();
  #hasTriedIpv6 = false;

  /** Throws for bad settings, and touches nothing. */
  constructor(settings: Settings) {
    this.#settings = settings;
    this.#feed = this.#newFeed(settings);
    this.#feedIsOpen = this.#started.promise;
    this.#health = new Health(settings.syncPeriodMs);
    this.#nodePorts = new NodePorts(this.#health);
  }

  /** Until `signal` aborts. However it ends, the rules stay. */
  async run(signal: AbortSignal): Promise<void> {
    signal.addEventListener("abort", () => this.#ended.resolve());
    const { families } = await kernelSetup.prepareForAgent(this.#settings, { nft: this.#nft });
    if (signal.aborted) return;
    this.#useFamilies(families);
    this.#hasTriedIpv6 = families.includes("ip6");
    this.#listeners = Promise.resolve(this.#listen(this.#settings.bindAddressHardFail));
    const inspection = startInspection(this, this.#settings.runtimeDirectory);
    try {
      this.#orEnd(this.#start(families, signal));
      await this.#ended.promise;
    } finally {
      inspection.close();
      await this.supervision.stop();
      await this.#proxier?.stop();
      await Promise.all([this.#feed.close(), this.#nodePorts.close()]);
    }
  }

  /** Rejects to refuse the settings, and then nothing has changed. */
  async reconfigure(settings: Settings): Promise<void> {
    await this.#feedIsOpen;
    const feed = this.#feed.differsFrom(settings) ? this.#newFeed(settings) : undefined;
    if (feed && !feed.isCluster) await (await openSource(settings)).list();
    const before = this.#settings;
    const changed = (pick: (settings: Settings) => unknown): boolean =>
      JSON.stringify(pick(settings)) !== JSON.stringify(pick(before));
    this.#settings = settings;
    configureLog(settings.log);
    this.#health.syncPeriodMs = settings.syncPeriodMs;
    this.#probes.setEnabled(settings.offlineProbes);
    if (changed((each) => [each.healthzAddress, each.metricsAddress])) this.#rebind();

    this.#proxier?.configure(settings, feed);
    if (feed) {
      const former = this.#feed;
      this.#feed = feed;
      this.#feedIsOpen = former.close();
      this.#orEnd(this.#feedIsOpen.then(() => this.#follow(feed)));
    }
    if (changed((each) => [each.conntrack, each.oomScoreAdj, each.rules.serviceCounters])) {
      await kernelSetup.prepareForAgent(settings, { nft: this.#nft })
        .catch((error) => log.warn(describeError(error)));
    }
  }

  view(): AgentView {
    const proxier = this.#proxier;
    return {
      settings: this.#settings,
      ruleset: proxier?.committer.ruleset,
      basis: proxier?.basis ?? "none",
      source: this.#feed.status,
      currentAt: proxier?.feed.currentAt,
      commits: proxier?.commits ?? { repairs: 0 },
      stateWriteFailures: this.#feed.store.writeFailures,
      stateWritesFailing: this.#feed.store.isFailing,
    };
  }

  async betweenCommits<T>(look: () => T | Promise<T>): Promise<T> {
    return await (this.#proxier ? this.#proxier.runner.mutex.run(look) : look());
  }

  async #start(families: readonly Family[], signal: AbortSignal): Promise<void> {
    const feed = this.#feed;
    // Both listen before anything is read, so that no change falls in between.
    const monitor = new NftMonitor(this.#nft.portId);
    this.#orEnd(monitor.watch((how) => proxier.disturbed(how), signal));
    this.#orEnd(watchAddresses(() => this.#orEnd(this.#hostChanged()), signal));
    const proxier: Proxier = this.#proxier = new Proxier(feed, this.#settings, families, {
      nft: this.#nft,
      health: this.#health,
      metrics: this.#metrics,
      inPlace: (ruleset, commit) => this.#inPlace(ruleset, commit),
      failed: (error) => this.#commitFailed(error).catch(this.#ended.reject),
    });
    proxier.configure(this.#settings);
    this.supervision.start(() => this.#feed.noteContact());
    this.#probes.setEnabled(this.#settings.offlineProbes);

    feed.loadSaved();
    // Manifests are read sooner than saved state could be programmed.
    if (feed.isCluster) await proxier.startFromSaved();
    this.#started.resolve();
    await this.#follow(feed);
  }

  async #hostChanged(): Promise<void> {
    this.#proxier?.rereadHost();
    if (this.#hasTriedIpv6 || !hostFamilies(new KernelFiles()).includes("ip6")) return;
    this.#hasTriedIpv6 = true;
    // Tried first, since a table that the kernel refuses would hold up IPv4's commits too.
    const usable = await kernelSetup.usableFamilies(this.#settings);
    if (usable.length <= this.#health.families.length) {
      const reason = await kernelSetup.explainRefusal(this.#settings);
      return log.warn(`This host has IPv6 now, but it cannot be served. ${reason}`);
    }
    log.info("This host has IPv6 now, and it is served too");
    this.#useFamilies(usable);
    this.#proxier?.rereadHost(usable);
  }

  #newFeed(settings: Settings): Feed {
    return new Feed(settings, (kind, count) => {
      this.#metrics.queued(kind, count);
      this.#proxier?.sourceChanged();
    });
  }

  #follow(feed: Feed): Promise<void> {
    return feed.follow(() => this.#health.families.some((family) => readTable(family, false)));
  }

  #inPlace(ruleset: Ruleset, commit?: Commit): void {
    this.#health.setNodeEligible(!this.#proxier?.feed.node?.leaving);
    if (commit) {
      this.#flows.after(commit, ruleset);
      this.#affinity.after(commit, ruleset);
      this.#nodePorts.after(commit, ruleset);
      this.#problems.after(
        commit,
        ruleset,
        this.#feed.isCluster && this.#feed.queue.hasListed("Node"),
      );
    } else {
      this.#nodePorts.openAll(ruleset);
      this.#problems.checkPrimaries(ruleset);
    }
    this.#memory.noteWork();
    if (this.#hasRules) return;
    this.#hasRules = true;
    this.supervision.ready();
    kernelSetup.warnOfKubeProxyLeftovers();
  }

  /** A kernel that has never taken our rules will not take them on another try. */
  async #commitFailed(error: unknown): Promise<void> {
    if (!(error instanceof UnsuitableKernel) || this.#proxier?.commits.last) return;
    const usable = await kernelSetup.usableFamilies(this.#settings);
    const reason = await kernelSetup.explainRefusal(this.#settings);
    if (!usable.length || usable.length === this.#health.families.length) {
      throw new OperatorError(`The kernel refuses edgeproxy's rules: ${error.message}`, {
        mend: reason ?? "Run `edgeproxy doctor` to find what it lacks",
      });
    }
    log.warn(`Only one address family is served. ${reason}`);
    this.#useFamilies(usable);
    this.#proxier?.rereadHost(usable);
  }

  #useFamilies(families: readonly Family[]): void {
    this.#health.families = this.#metrics.families = families;
  }

  #rebind(): void {
    this.#listeners = this.#listeners?.then(async (listeners) => {
      await listeners?.close();
      return this.#listen(false);
    });
  }

  #listen(bindAddressHardFail: boolean): Listeners {
    const settings = { ...this.#settings, bindAddressHardFail };
    return startListeners(settings, this.#health, this.#metrics, () => this.#settings.configz);
  }

  /** A part that fails for good ends the agent, so that its supervisor starts a whole one. */
  #orEnd(task: Promise<unknown>): void {
    task.catch(this.#ended.reject);
  }
}
