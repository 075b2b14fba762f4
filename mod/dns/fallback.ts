/** The fallback for one DNS Service: a standby for each of its cluster IPs, and what they share. */
import { listed } from "../../rules/diagnose/mod.ts";
import {
  describeCause,
  type DnsStatus,
  headlessServicesOf,
  outdatedServices,
  Zone,
} from "../../rules/dns/mod.ts";
import { distinct, type Host } from "../../rules/model/mod.ts";
import { changedAddresses, NO_OVERRIDES, type Overrides } from "../../rules/select/mod.ts";
import type { StateDirectories } from "../config/settings.ts";
import type { Committed } from "../dataplane/reconciler.ts";
import type { AgentContext } from "../feature/feature.ts";
import { isWithoutControlPlane } from "../feature/view.ts";
import { loggedPackets } from "../linux/net/packet_log.ts";
import { type Finding, warning } from "../log/finding.ts";
import { describeError, log } from "../log/mod.ts";
import type { Series } from "../metrics/registry.ts";
import { DNS_LAGGING_FILE } from "../state/files.ts";
import { SavedClusterIPs } from "./saved_cluster_ips.ts";
import type { DnsServer } from "./server/server.ts";
import type { DnsSettings } from "./settings.ts";
import { SilenceJudge } from "./silence.ts";
import { Standby } from "./standby.ts";

/** All that a fallback is made for. A change to any of it needs a new one. */
export interface Subject extends DnsSettings {
  readonly service: string;
  readonly clusterIPs: readonly string[];
  readonly nodeName: string;
  readonly stateDirectories: StateDirectories;
}

export class Fallback {
  /** Withdraws the DNS pods that fail while others answer. */
  overrides: Overrides = NO_OVERRIDES;
  readonly #standbys: readonly Standby[];
  readonly #closing = new AbortController();
  readonly #ended: Promise<unknown>;
  #zone?: Zone;
  #outdated: readonly string[] = [];
  #server?: Promise<DnsServer>;

  /** `after` resolves once the previous fallback has freed the port and the tables. */
  constructor(
    readonly subject: Subject,
    private readonly agent: Pick<AgentContext, "view" | "requestCommit" | "dataplane">,
    private readonly answers: Series,
    after: Promise<unknown>,
    isAfterReboot: boolean,
  ) {
    const silence = new SilenceJudge(subject.stateDirectories, () => this.#isOffline);
    const lagging = new SavedClusterIPs(subject.stateDirectories, DNS_LAGGING_FILE);
    this.#standbys = subject.clusterIPs.map((clusterIP) =>
      new Standby({ ...subject, clusterIP }, {
        dataplane: agent.dataplane,
        silence,
        lagging,
        isAfterReboot,
        isOffline: () => this.#isOffline,
        headlessServices: () => headlessServicesOf(agent.view().ruleset!.state),
        server: () => this.#server ??= this.#loadServer(),
        verdictsChanged: () => this.#publish(),
      })
    );
    this.#ended = after.then(() => this.#run(this.#closing.signal))
      .then(() => Promise.all([silence.close(), lagging.flush()]));
  }

  committed(commit: Committed, host: Host): void {
    const [{ domain, clusterIPs }, { ruleset }] = [this.subject, commit];
    const { state, overrides } = ruleset;
    // A change of a pod's override affects its Services too.
    const mayDiffer = !this.#zone || commit.scope !== "partial" ||
      commit.affected.values().some((key) => !state.services.has(key));
    if (mayDiffer) this.#outdated = outdatedServices(state, overrides);
    this.#zone = new Zone(state, overrides, domain, clusterIPs);
    for (const each of this.#standbys) {
      each.committed(ruleset, host, { outdated: this.#outdated, changed: changedHeadless(commit) });
    }
  }

  tick(): void {
    if (this.#isOffline) { for (const each of this.#standbys) each.probeSoon(); }
  }

  /** Writes the tables again, since another program may have changed them. */
  repair(): void {
    for (const each of this.#standbys) each.repair();
  }

  status(): DnsStatus {
    const { service, domain } = this.subject;
    return { service, domain, addresses: this.#standbys.map((each) => each.status()) };
  }

  *concerns(): Generator<Finding> {
    const { service, domain, addresses } = this.status();
    for (const cause of distinct(addresses.flatMap(({ cause }) => cause ?? []))) {
      // That is how a site with no cluster asks for names.
      if (cause === "no endpoints" && this.agent.view().settings.manifests) continue;
      const isCovered = addresses.every((each) => !each.cause || !each.error);
      yield warning(
        "ClusterDnsDown",
        `The cluster's DNS is down, as ${describeCause(service, cause)}` +
          (isCovered ? ". edgeproxy answers for Services' names meanwhile" : ""),
      );
    }
    for (const error of distinct(addresses.flatMap(({ error }) => error ?? []))) {
      yield warning("DnsFallbackFailed", error);
    }
    const blocked = this.#standbys.flatMap((each) => each.blocked);
    if (blocked.length) {
      yield warning(
        "DnsProbesBlocked",
        `The DNS pods at ${listed(blocked)} answer their clients but not this node, so a failure ` +
          "would be noticed late. Let the network policy admit the nodes on UDP port 53",
      );
    }
    if (!this.#standbys.some(({ servesOtherDomain }) => servesOtherDomain)) return;
    yield warning(
      "DnsFallbackFailed",
      `${service} does not serve ${domain}, so the fallback would answer for the wrong names. ` +
        "Set --cluster-domain to the kubelet's clusterDomain",
    );
  }

  /** Resolves once the listeners are closed and the tables are gone. */
  close(): Promise<unknown> {
    this.#closing.abort();
    return this.#ended;
  }

  get #isOffline(): boolean {
    return isWithoutControlPlane(this.agent.view());
  }

  async #run(stop: AbortSignal): Promise<void> {
    let notices: AsyncIterable<void> | undefined;
    try {
      notices = loggedPackets(this.subject.port, stop);
    } catch (error) {
      log.info("Probing the cluster's DNS on a timer, since the nflog group cannot be used", {
        group: this.subject.port,
        error: describeError(error),
      });
    }
    const running = this.#standbys.map((each) => each.run(notices !== undefined, stop));
    for await (const _ of notices ?? []) for (const each of this.#standbys) each.probeSoon();
    await Promise.all(running);
  }

  async #loadServer(): Promise<DnsServer> {
    const { DnsServer } = await import("./server/server.ts");
    return new DnsServer(() => this.#zone!, this.subject.clusterIPs, this.answers);
  }

  #publish(): void {
    const override = { failsQueriesOf: this.subject.service };
    const addresses = this.#standbys.flatMap(({ withdrawn }) => withdrawn);
    const overrides = new Map(addresses.map((address) => [address, override]));
    if (this.#closing.signal.aborted || !changedAddresses(this.overrides, overrides).length) return;
    this.overrides = overrides;
    this.agent.requestCommit("urgent");
  }
}

/** The headless Services that a commit may have changed. It is lazy, as few commits need them. */
function* changedHeadless(commit: Committed): Generator<string> {
  const { state } = commit.ruleset;
  if (commit.scope !== "partial") yield* headlessServicesOf(state);
  else yield* commit.affected.values().filter((key) => state.anyService(key)?.headless);
}
