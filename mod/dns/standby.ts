/**
 * Watches one cluster IP of the DNS Service, takes over when its pods fail, and hands back. It also
 * takes the queries while a few names need correcting, and then passes the rest on.
 */
import {
  describeCause,
  type DnsAddressStatus,
  dnsBackendsOf,
  NOTICE_SECONDS,
  redirectingPodSigns,
  type TakeoverCause,
} from "../../rules/dns/mod.ts";
import { familyOf, type Host, inFamily } from "../../rules/model/mod.ts";
import type { Ruleset } from "../../rules/nft/mod.ts";
import { type Backend, backendName } from "../../rules/select/mod.ts";
import { deadline, sleep } from "../async/mod.ts";
import type { Dataplane } from "../dataplane/dataplane.ts";
import { log } from "../log/mod.ts";
import { Corrections } from "./corrections.ts";
import { DnsHealth } from "./health.ts";
import { LostWatches } from "./lost_watches.ts";
import type { ProbeSubject } from "./probe.ts";
import { Redirector, type WantedRedirect } from "./redirector.ts";
import type { SavedClusterIPs } from "./saved_cluster_ips.ts";
import type { DnsServer } from "./server/server.ts";
import type { SilenceJudge } from "./silence.ts";

/** The pause between two rounds of probes in an outage, while no pod fails. */
const OFFLINE_REST_MS = 3000;
/** The pause while any pod fails. */
const REST_MS = 1500;
/** After a reboot the pods have this long for their first answer, before the agent stands in. */
const FIRST_ANSWER_MS = 100;
/** The probes wait for a review of the corrections, so a silent pod must not prolong one. */
const REVIEW_MS = 2000;

export interface StandbyOwner {
  readonly dataplane: Dataplane;
  readonly silence: SilenceJudge;
  /** The cluster IPs with a pod that may have missed changes. */
  readonly lagging: SavedClusterIPs;
  /** The rules are from a state that was saved before a reboot. */
  readonly isAfterReboot: boolean;
  isOffline(): boolean;
  headlessServices(): Iterable<string>;
  server(): Promise<DnsServer>;
  verdictsChanged(): void;
}

export class Standby {
  readonly #health: DnsHealth;
  readonly #redirector: Redirector;
  readonly #corrections: Corrections;
  readonly #lostWatches: LostWatches;
  #cause?: TakeoverCause;
  /** By the verdicts, no pod is of any use. */
  #isDown = false;
  /** After a reboot the agent answers until a pod does, without waiting for the probes to fail. */
  #isStandingIn = false;
  /** Where queries would be redirected. */
  #redirect?: WantedRedirect;
  #wake?: () => void;
  /** The pods in use have changed since the last pause. */
  #hasNewPods = false;

  constructor(
    private readonly subject: ProbeSubject & { readonly port: number; readonly nodeName: string },
    private readonly owner: StandbyOwner,
  ) {
    this.#health = new DnsHealth(subject, owner.silence, () => this.#decide());
    this.#corrections = new Corrections(subject);
    this.#lostWatches = new LostWatches(subject, owner, () => {
      this.#corrections.distrust(owner.headlessServices());
      this.#decide();
    });
    this.#redirector = new Redirector(subject.clusterIP, subject.port, owner, {
      podsFor: (name) => this.#corrections.covers(name) ? [] : this.#workingPods,
    });
  }

  /** The addresses of the pods that fail, if others answer and can take their queries. */
  get withdrawn(): readonly string[] {
    return this.#cause ? [] : this.#health.with("fails").map(({ address }) => address);
  }

  get servesOtherDomain(): boolean {
    return this.#health.with("other domain").length > 0 && !this.#health.with("answers").length;
  }

  /** The pods that answer their clients, and that the node's probes do not reach. */
  get blocked(): readonly string[] {
    return this.#health.with("blocked").map(backendName);
  }

  /** With `hasNotices`, `probeSoon` is called when clients send queries. */
  async run(hasNotices: boolean, stop: AbortSignal): Promise<void> {
    stop.addEventListener("abort", () => this.probeSoon());
    this.#redirector.start(hasNotices);
    if (this.owner.isAfterReboot) await this.#standInIfSlow(stop);
    while (!stop.aborted) {
      await this.#health.probe(this.#isInDoubt ? "all" : "one", this.#cause !== undefined, stop);
      // A review queries the pods. It waits until one has answered a probe, since waiting for dead
      // pods would delay the takeover.
      if (this.#isCorrecting && this.#health.hasAnswering) await this.#reviewCorrections(stop);
      if (!stop.aborted) this.#lostWatches.noticeOutageEnd();
      if (this.#isInDoubt) await this.#rest(stop);
      else if (!this.#redirector.hasNotices) await sleep(NOTICE_SECONDS * 1000, stop);
      else if (!stop.aborted) await new Promise<void>((resolve) => this.#wake = resolve);
    }
    this.#lostWatches.close();
    await this.#redirector.close();
  }

  /** Of the headless Services, `outdated` are those whose members the cluster lists wrongly. */
  committed(
    ruleset: Ruleset,
    host: Host,
    { outdated, changed }: { outdated: readonly string[]; changed: Iterable<string> },
  ): void {
    const [{ clusterIP, port }, { context }] = [this.subject, ruleset];
    const family = familyOf(clusterIP);
    // Any of the host's addresses will do, and the LAN's may be missing after a power failure.
    const primary = context.primaryAddresses.filter((each) => host.addresses.includes(each));
    const [address] = inFamily(family, [...primary, ...host.addresses]);
    this.#redirect = { clusterIP, address, port, podSigns: redirectingPodSigns(family, context) };
    if (this.#health.setBackends(dnsBackendsOf(ruleset, clusterIP))) {
      this.#hasNewPods = true;
      this.probeSoon();
    }
    this.#corrections.update(outdated);
    if (this.#lostWatches.isCatchingUp) this.#corrections.distrust(changed);
    this.#lostWatches.committed(ruleset, this.#health.backends);
    if (outdated.length || this.#isCorrecting) this.probeSoon();
    this.#decide();
  }

  probeSoon(): void {
    this.#wake?.();
  }

  repair(): void {
    this.#redirector.repair();
  }

  status(): DnsAddressStatus {
    const { isAnswering, since, error } = this.#redirector;
    const sinceSeconds = Math.round(performance.now() - since) / 1000;
    return {
      address: this.subject.clusterIP,
      answeredBy: isAnswering && this.#cause ? "edgeproxy" : "cluster",
      since: new Date(Date.now() - sinceSeconds * 1000).toISOString(),
      sinceSeconds,
      cause: this.#cause,
      corrected: isAnswering && this.#isCorrecting ? this.#corrections.services : undefined,
      error,
    };
  }

  /**
   * Pods that came into use during a round may replace dead ones, and be dead too. They are probed
   * with no pause, or the takeover would be late.
   */
  async #rest(stop: AbortSignal): Promise<void> {
    if (this.#hasFailures || !this.#hasNewPods) {
      await sleep(this.#hasFailures ? REST_MS : OFFLINE_REST_MS, stop);
      if (!stop.aborted) this.#lostWatches.rested();
    }
    this.#hasNewPods = false;
  }

  get #hasFailures(): boolean {
    return this.#cause !== undefined || this.#health.with("fails").length > 0;
  }

  get #isInDoubt(): boolean {
    // The redirect takes the place of the rule that tells the agent of queries.
    return this.#hasFailures || this.owner.isOffline() || this.#isCorrecting;
  }

  /** The pods that the agent can pass queries on to. */
  get #workingPods(): Backend[] {
    return this.#cause ? [] : this.#health.usable;
  }

  get #isCorrecting(): boolean {
    return !this.#corrections.isEmpty && this.#workingPods.length > 0;
  }

  async #reviewCorrections(stop: AbortSignal): Promise<void> {
    const server = await this.owner.server();
    const ending = new AbortController();
    const end = (): void => ending.abort();
    using _ = deadline(REVIEW_MS, end);
    stop.addEventListener("abort", end, { signal: ending.signal });
    await this.#corrections.review(
      (name) => server.givesListed(this.#health.likelyToAnswer, name, ending.signal),
      this.#lostWatches.isCutOff,
      ending.signal,
    ).finally(end);
    if (!stop.aborted) this.#decide();
  }

  /**
   * A verdict takes up to 3 s, and after a power failure every pod that starts would wait for it.
   * Standing in is no verdict: one answer ends it, and so does a round that proves nothing.
   */
  async #standInIfSlow(stop: AbortSignal): Promise<void> {
    const [health, { silence }, { clusterIP }] = [this.#health, this.owner, this.subject];
    const probing = this.#probeEachOnce(stop);
    const slow = Promise.withResolvers<true>();
    using _ = deadline(FIRST_ANSWER_MS, () => slow.resolve(true));
    if (await Promise.race([probing, slow.promise]) && this.owner.isOffline()) {
      // Pods that are known to ignore the probes may be answering their clients.
      const guesses = await Promise.all(health.backends.map((it) => silence.judge(clusterIP, it)));
      this.#isStandingIn = guesses.every((each) => each === "fails");
      this.#decide();
    }
    await probing;
    this.#isStandingIn = false;
    if (!stop.aborted) this.#decide();
  }

  /** More pods may come into use during a round, as their nodes confirm them. */
  async #probeEachOnce(stop: AbortSignal): Promise<void> {
    const [health, probed] = [this.#health, new Set<string>()];
    const isNew = (backend: Backend): boolean => !probed.has(backendName(backend));
    while (!stop.aborted && !health.hasAnswering && health.backends.some(isNew)) {
      for (const each of health.backends) probed.add(backendName(each));
      await health.probe("all", this.#isDown, stop);
    }
  }

  /** A pod with no verdict yet changes nothing: it neither causes a takeover nor ends one. */
  #decide(): void {
    const [{ backends, hasAnswering }, { service, clusterIP }] = [
      this.#health,
      this.subject,
    ];
    this.#isDown = this.#isDown
      ? !hasAnswering
      : this.#health.with("fails").length === backends.length;
    const isWanted = this.#isDown || this.#isStandingIn && !hasAnswering;
    const cause = !isWanted ? undefined : backends.length ? "no answer" : "no endpoints";
    if (cause && !this.#cause) {
      log.warn(`Taking over the cluster's DNS, as ${describeCause(service, cause)}`, { clusterIP });
    } else if (!cause && this.#cause) {
      log.info("The cluster's DNS answers again", { clusterIP });
      // It may have heard already that the site's pods were marked unready, and the agent has not.
      if (this.owner.isOffline()) this.#corrections.distrust(this.owner.headlessServices());
    }
    this.#cause = cause;
    this.owner.verdictsChanged();
    // The handback waits for the commit that withdraws the pods that still fail.
    const isWaiting = this.#redirector.isAnswering &&
      this.#health.with("fails").some(({ override }) => !override);
    this.#redirector.want(cause || this.#isCorrecting || isWaiting ? this.#redirect : undefined);
  }
}
