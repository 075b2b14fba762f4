import { FAMILIES, type Family } from "../../rules/model/mod.ts";
import {
  LEASE,
  LEASE_SECONDS,
  leaseCommands,
  renewalCommands,
  SUPERSEDED_IPS,
} from "../../rules/nft/mod.ts";
import type { Dataplane } from "../dataplane/dataplane.ts";
import type { Committed } from "../dataplane/reconciler.ts";
import { KernelFiles } from "../linux/sysctl.ts";
import { needsAttention } from "../log/finding.ts";
import { describeError, log } from "../log/mod.ts";
import { isKubeProxyWrite } from "./names.ts";

/** As late as is safe, since waking costs an idle agent more than the renewal does. */
const RENEWAL_MS = (LEASE_SECONDS - 4) * 1000;
/** A busy agent is awake anyway, and is the one that may stall for some seconds. */
const EARLY_RENEWAL_MS = 30_000;
const RETRY_MS = 1000;
/** How long the rules stay ahead of kube-proxy's stale ones after a stop, to bridge a restart. */
const RESTART_SECONDS = 3;

/** Renews the lease that keeps edgeproxy's rules ahead of kube-proxy's, and ends it at a stop. */
export class Lease {
  /** Those whose table has a set for the lease. */
  #families: readonly Family[] = [];
  /** Set for as long as the lease is being renewed. */
  #timer?: ReturnType<typeof setTimeout>;
  /** Absent until the lease has been taken, and after a write has failed. */
  #held?: { readonly kubeProxyIsStale: boolean; renew(): Promise<void> };
  #renewedAt = 0;
  #hasRules = false;
  #isClosed = false;
  /** kube-proxy has written rules since the last change to ours, so they are as good. */
  #kubeProxyKeepsUp = false;

  /** `seesLeftovers` tells whether the last check of the host found rules of kube-proxy. */
  constructor(
    private readonly dataplane: Dataplane,
    private readonly seesLeftovers: () => boolean,
  ) {
    dataplane.addListener({
      hear: (message) => this.#kubeProxyKeepsUp ||= isKubeProxyWrite(message),
      missed: () => {},
    });
    this.#inBackground(this.#resume());
  }

  committed({ scope, changes }: Committed): void {
    if (changes.length) this.#kubeProxyKeepsUp = false;
    this.#hasRules = true;
    if (scope === "full") this.#inBackground(this.#restore());
  }

  /** Adopted rules may be older than kube-proxy's, so the source gets this long to answer first. */
  tick(): void {
    if (!this.#hasRules) return;
    const isDue = performance.now() - this.#renewedAt > EARLY_RENEWAL_MS;
    if (isDue || this.#held?.kubeProxyIsStale !== this.#kubeProxyIsStale()) this.#renew();
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    clearTimeout(this.#timer);
    if (this.#timer === undefined || !this.#families.length) return;
    const isStale = !this.#kubeProxyKeepsUp && await this.#findLeftovers();
    await this.dataplane
      .apply(leaseCommands(this.#families, isStale ? RESTART_SECONDS : 0, isStale))
      .catch((error) =>
        log.warn(`The rules stay ahead of kube-proxy's for up to a minute: ${describeError(error)}`)
      );
  }

  /** The last run's rules go ahead again at once, unless kube-proxy has served since. */
  async #resume(): Promise<void> {
    this.#findFamilies();
    if (!this.#families.length) return;
    const wasSuperseded = await this.#hasElements(SUPERSEDED_IPS);
    if (!wasSuperseded.includes(true)) this.#take();
  }

  /** Only a lease that has gone is written, or two agents would repair each other without end. */
  async #restore(): Promise<void> {
    this.#findFamilies();
    if (!this.#held || (await this.#hasElements(LEASE)).includes(false)) this.#take();
  }

  #take(): void {
    if (this.#isClosed || !this.#families.length) return;
    const [{ dataplane }, kubeProxyIsStale] = [this, this.#kubeProxyIsStale()];
    this.#held = { kubeProxyIsStale, renew: dataplane.prepare(renewalCommands(this.#families)) };
    this.#written(dataplane.apply(leaseCommands(this.#families, LEASE_SECONDS, kubeProxyIsStale)));
  }

  #renew(): void {
    const hasLapsed = performance.now() - this.#renewedAt > LEASE_SECONDS * 1000;
    if (hasLapsed || this.#held?.kubeProxyIsStale !== this.#kubeProxyIsStale()) this.#take();
    else this.#written(this.#held.renew());
  }

  #written(write: Promise<void>): void {
    this.#renewedAt = performance.now();
    this.#plan(RENEWAL_MS, () => this.#renew());
    this.#inBackground(write);
  }

  #plan(ms: number, step: () => void): void {
    clearTimeout(this.#timer);
    if (!this.#isClosed) this.#timer = setTimeout(step, ms);
  }

  /** Most likely the ruleset has been flushed, and the repair will bring a lease with it. */
  #inBackground(task: Promise<void>): void {
    task.catch((error) => {
      log.debug("Cannot renew the lease", { error: describeError(error) });
      this.#held = undefined;
      this.#plan(RETRY_MS, () => this.#inBackground(this.#restore()));
    });
  }

  #findFamilies(): void {
    const { dataplane } = this;
    const families = FAMILIES.filter((family) => dataplane.read(family, false)?.sets.has(LEASE));
    if (families.join() !== this.#families.join()) this.#held = undefined;
    this.#families = families;
  }

  #hasElements(set: string): Promise<boolean[]> {
    const has = async (family: Family): Promise<boolean> =>
      (await this.dataplane.readElements(family, set)).length > 0;
    return Promise.all(this.#families.map(has));
  }

  #kubeProxyIsStale(): boolean {
    return !this.#kubeProxyKeepsUp && this.seesLeftovers();
  }

  /** The concern may be a few seconds behind, as just after `cleanup --kube-proxy`. */
  async #findLeftovers(): Promise<boolean> {
    try {
      const { checkLeftovers } = await import("./leftovers.ts");
      return needsAttention(checkLeftovers(new KernelFiles()));
    } catch {
      return this.seesLeftovers();
    }
  }
}
