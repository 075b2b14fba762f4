/**
 * The headless Services that the agent answers for although the cluster's DNS works. That DNS gives
 * the addresses that the cluster lists, and after a power failure those may be other pods'.
 */
import { serviceDomainName } from "../../rules/dns/mod.ts";
import { log } from "../log/mod.ts";

/**
 * A DNS pod whose watch died silently takes up to 105 s to replace it. One that still differs after
 * this long is configured to answer differently.
 */
export const LONGEST_LAG_MS = 120_000;

/** Checking a Service sends each DNS pod two queries. A site has far fewer Services than this. */
const MOST_DISTRUSTED = 256;

export class Corrections {
  /** By Service: when the cluster's own list became right again, or Infinity while it is wrong. */
  readonly #listedSince = new Map<string, number>();

  constructor(private readonly subject: { readonly domain: string; readonly clusterIP: string }) {}

  get services(): string[] {
    return [...this.#listedSince.keys()].sort();
  }

  get isEmpty(): boolean {
    return this.#listedSince.size === 0;
  }

  /** Whether `name` is that of one of the Services, or of a member or a port under it. */
  covers(name: string): boolean {
    const suffix = `.svc.${this.subject.domain}`;
    if (this.isEmpty || !name.endsWith(suffix)) return false;
    const [namespace, service] = name.slice(0, -suffix.length).split(".").reverse();
    return this.#listedSince.has(`${namespace}/${service}`);
  }

  /** `outdated` are the Services that the cluster now lists wrongly. */
  update(outdated: readonly string[]): void {
    const [now, wrong] = [performance.now(), new Set(outdated)];
    const added = outdated.filter((key) => !this.#listedSince.has(key));
    for (const [key, since] of this.#listedSince) {
      if (!wrong.has(key)) this.#listedSince.set(key, Math.min(since, now));
    }
    for (const key of wrong) this.#listedSince.set(key, Infinity);
    if (!added.length) return;
    log.info("Answering for headless Services whose pods the cluster lists wrongly", {
      clusterIP: this.subject.clusterIP,
      services: added.slice(0, 10),
    });
  }

  /** Answers for these too, until the cluster's DNS is seen to agree with what the agent has. */
  distrust(services: Iterable<string>): void {
    const now = performance.now();
    for (const key of Iterator.from(services).take(MOST_DISTRUSTED)) {
      if (this.#listedSince.get(key) !== Infinity) this.#listedSince.set(key, now);
    }
  }

  /**
   * Drops each Service that the cluster lists rightly again, once its DNS has heard of that. With
   * `isCutOff` a DNS pod cannot hear, so there is no time limit.
   */
  async review(
    hasCaughtUp: (name: string) => Promise<boolean>,
    isCutOff: boolean,
    stop: AbortSignal,
  ): Promise<void> {
    for (const [key, since] of [...this.#listedSince]) {
      if (since === Infinity || stop.aborted) continue;
      const isOver = !isCutOff && performance.now() - since > LONGEST_LAG_MS ||
        await hasCaughtUp(serviceDomainName(key, this.subject.domain));
      if (isOver && this.#listedSince.get(key) === since) this.#listedSince.delete(key);
    }
  }
}
