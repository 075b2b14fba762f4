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

/** An idle agent renews as late as is safe, since waking up costs it more than the renewal does. */
const RENEWAL_MS = (LEASE_SECONDS - 4) * 1000;
/** A busy agent renews sooner, since it is awake anyway and may stall for some seconds. */
const EARLY_RENEWAL_MS = 30_000;
const RETRY_MS = 1000;
/** How long the rules stay ahead of kube-proxy's stale ones after a stop, to bridge a restart. */
const RESTART_SECONDS = 3;

/** Renews the lease that keeps edgeproxy's rules ahead of kube-proxy's, and ends it at a stop. */
export class Lease {
  /** The families whose table has a set for the lease. */
  #families: readonly Family[] = [];
  /** Set for as long as the lease is being renewed. */
  #timer?: ReturnType<typeof setTimeout>;
  /** This is absent until the lease has been taken, and after a write has failed. */
  #taken?: { readonly kubeProxyIsStale: boolean; renew(): Promise<void> };
  #renewedAt = 0;
  #hasRules = false;
  #isClosed = false;
  /**
   * True if kube-proxy has written rules since edgeproxy's last changed, so both are up to date.
   */
  #kubeProxyIsCurrent = false;

  /** `seesLeftovers` returns whether the last check of the host found kube-proxy's rules. */
  constructor(
    private readonly dataplane: Dataplane,
    private readonly seesLeftovers: () => boolean,
  ) {
    dataplane.addListener({
      notified: (message) => this.#kubeProxyIsCurrent ||= isKubeProxyWrite(message),
      missed: () => {},
    });
    this.#inBackground(this.#resume());
  }

  committed({ scope, changes }: Committed): void {
    if (changes.length) this.#kubeProxyIsCurrent = false;
    this.#hasRules = true;
    if (scope === "full") this.#inBackground(this.#restore());
  }

  /**
   * Rules adopted from the last run may be older than kube-proxy's. Their lease is taken here and
   * not in `committed`, which gives the source until the next tick to answer.
   */
  tick(): void {
    if (!this.#hasRules) return;
    const isDue = performance.now() - this.#renewedAt > EARLY_RENEWAL_MS;
    if (isDue || this.#taken?.kubeProxyIsStale !== this.#kubeProxyIsStale()) this.#renew();
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    clearTimeout(this.#timer);
    if (this.#timer === undefined || !this.#families.length) return;
    const isStale = !this.#kubeProxyIsCurrent && await this.#findLeftovers();
    await this.dataplane
      .apply(leaseCommands(this.#families, isStale ? RESTART_SECONDS : 0, isStale))
      .catch((error) =>
        log.warn(`The rules stay ahead of kube-proxy's for up to a minute: ${describeError(error)}`)
      );
  }

  /**
   * At a start, puts the last run's rules ahead again at once, unless kube-proxy has served
   * connections since that run stopped.
   */
  async #resume(): Promise<void> {
    this.#findFamilies();
    if (!this.#families.length) return;
    const wasSuperseded = await this.#hasElements(SUPERSEDED_IPS);
    if (!wasSuperseded.includes(true)) this.#take();
  }

  /** A lease that is still there is not rewritten, or two agents would undo each other for ever. */
  async #restore(): Promise<void> {
    this.#findFamilies();
    if (!this.#taken || (await this.#hasElements(LEASE)).includes(false)) this.#take();
  }

  #take(): void {
    if (this.#isClosed || !this.#families.length) return;
    const [{ dataplane }, kubeProxyIsStale] = [this, this.#kubeProxyIsStale()];
    this.#taken = { kubeProxyIsStale, renew: dataplane.prepare(renewalCommands(this.#families)) };
    this.#afterWrite(
      dataplane.apply(leaseCommands(this.#families, LEASE_SECONDS, kubeProxyIsStale)),
    );
  }

  #renew(): void {
    const hasLapsed = performance.now() - this.#renewedAt > LEASE_SECONDS * 1000;
    if (hasLapsed || this.#taken?.kubeProxyIsStale !== this.#kubeProxyIsStale()) this.#take();
    else this.#afterWrite(this.#taken.renew());
  }

  #afterWrite(write: Promise<void>): void {
    this.#renewedAt = performance.now();
    this.#schedule(RENEWAL_MS, () => this.#renew());
    this.#inBackground(write);
  }

  #schedule(ms: number, step: () => void): void {
    clearTimeout(this.#timer);
    if (!this.#isClosed) this.#timer = setTimeout(step, ms);
  }

  /**
   * A failure most likely means that the ruleset was flushed. The repair recreates the lease's set,
   * so retry quietly.
   */
  #inBackground(task: Promise<void>): void {
    task.catch((error) => {
      log.debug("Cannot renew the lease", { error: describeError(error) });
      this.#taken = undefined;
      this.#schedule(RETRY_MS, () => this.#inBackground(this.#restore()));
    });
  }

  #findFamilies(): void {
    const { dataplane } = this;
    const families = FAMILIES.filter((family) => dataplane.read(family, false)?.sets.has(LEASE));
    if (families.join() !== this.#families.join()) this.#taken = undefined;
    this.#families = families;
  }

  #hasElements(set: string): Promise<boolean[]> {
    const has = async (family: Family): Promise<boolean> =>
      (await this.dataplane.readElements(family, set)).length > 0;
    return Promise.all(this.#families.map(has));
  }

  #kubeProxyIsStale(): boolean {
    return !this.#kubeProxyIsCurrent && this.seesLeftovers();
  }

  /**
   * Checks the kernel again, since `seesLeftovers` may be a few seconds out of date, as it is just
   * after `cleanup --kube-proxy`.
   */
  async #findLeftovers(): Promise<boolean> {
    try {
      const { checkLeftovers } = await import("./leftovers.ts");
      return needsAttention(checkLeftovers(new KernelFiles()));
    } catch {
      return this.seesLeftovers();
    }
  }
}
