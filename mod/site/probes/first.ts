/**
 * The only probes that are sent while the cluster is heard. Silence in an outage shows that an
 * endpoint is dead only if no network policy blocks the probes, so each is probed until it has
 * answered once.
 */
import { LazyRetry, sleep, TokenBucket } from "../../async/mod.ts";
import { probeLimit } from "../../linux/descriptors.ts";
import { DEFAULT_PACE, type Pace, type ProbeTarget } from "./schedule.ts";
import { synProbe } from "./syn.ts";

const ROUND_MS = 100;
/** A site's endpoints are probed at the full pace, and the rest of a large cluster's slowly. */
const RATE = { msPerToken: 100, burst: 1000 };
/** A Service that changes this often between two looks waits, since its endpoints may not last. */
const CHURN = 5;
const LULL_MS = 1000;

/** It keeps no object for each endpoint, since a large cluster has very many. */
export class TargetSet {
  /** By port, and then by address. Another pod at the same address may have another policy. */
  readonly #uids = new Map<number, Map<string, string>>();

  has({ address, port, uid = "" }: ProbeTarget): boolean {
    return this.#uids.get(port)?.get(address) === uid;
  }

  add({ address, port, uid = "" }: ProbeTarget): void {
    this.#uids.set(port, (this.#uids.get(port) ?? new Map()).set(address, uid));
  }

  delete({ address, port }: ProbeTarget): void {
    this.#uids.get(port)?.delete(address);
  }

  keepOnly(targets: readonly ProbeTarget[]): void {
    const kept = targets.filter((each) => this.has(each));
    this.#uids.clear();
    for (const each of kept) this.add(each);
  }
}

export interface Probeable {
  services(): ReadonlyMap<string, unknown>;
  targetsOf(service: string): readonly ProbeTarget[];
}

export class FirstProbes {
  readonly answered = new TargetSet();
  /** Those that have been probed, whatever came of it. */
  readonly #tried = new TargetSet();
  /** The Services that may have an endpoint that has not been probed, and their recent changes. */
  readonly #changed = new Map<string, number>();
  /** Those that have one that did not answer, in the order of their next tries. */
  readonly #unanswered = new Set<string>();
  #changesSinceSweep = 0;
  readonly #bucket = new TokenBucket(RATE);
  #sent = 0;
  #inFlight = 0;
  readonly #retries = new LazyRetry(() => this.#retry(this.#stop.signal));
  #isRunning = false;
  #stop = new AbortController();

  constructor(private readonly cluster: Probeable, private readonly pace: Pace = DEFAULT_PACE) {}

  changed(services: Iterable<string>): void {
    for (const each of services) this.#changed.set(each, (this.#changed.get(each) ?? 0) + 1);
  }

  /** Probes what has changed, and then rests. */
  async resume(): Promise<void> {
    if (this.#isRunning) return;
    if (this.#stop.signal.aborted) this.#stop = new AbortController();
    const { signal } = this.#stop;
    const hasWork = this.#changed.size > 0;
    this.#isRunning = true;
    while (this.#changed.size && !signal.aborted) {
      for (const [service, changes] of this.#changed) {
        if (signal.aborted) break;
        if (changes < CHURN) await this.#probeNew(service, signal);
        else this.#changed.set(service, 0);
      }
      if (this.#changed.size) await sleep(LULL_MS, signal);
    }
    this.#isRunning = false;
    if (hasWork) this.#retries.wake();
    if (this.#unanswered.size && !signal.aborted) this.#retries.failed();
  }

  pause(): void {
    this.#stop.abort();
    this.#retries.reset();
  }

  async #probeNew(service: string, stop: AbortSignal): Promise<void> {
    this.#changed.delete(service);
    this.#forgetDeparted();
    for (const target of this.cluster.targetsOf(service)) {
      if (this.#tried.has(target) || this.answered.has(target)) continue;
      await this.#turn(stop);
      if (stop.aborted) this.changed([service]);
      // If the Service has changed meanwhile, these may no longer be its endpoints.
      if (this.#changed.has(service)) return;
      this.#tried.add(target);
      this.#probe(service, target, stop);
    }
  }

  async #turn(stop: AbortSignal): Promise<void> {
    const { perSecond, maxInFlight } = this.pace;
    const perRound = Math.ceil(perSecond * ROUND_MS / 1000);
    while (!stop.aborted) {
      if (this.#bucket.waitMs) await sleep(1000, stop);
      else if (this.#inFlight >= Math.min(maxInFlight, probeLimit())) await sleep(ROUND_MS, stop);
      else {
        this.#bucket.take();
        return ++this.#sent % perRound ? undefined : await sleep(ROUND_MS, stop);
      }
    }
  }

  async #probe(service: string, target: ProbeTarget, stop: AbortSignal): Promise<boolean> {
    this.#inFlight++;
    const hasAnswered = await synProbe(target, this.pace.timeoutMs, stop) === "answered";
    this.#inFlight--;
    if (hasAnswered) {
      this.answered.add(target);
      this.#tried.delete(target);
    } else {
      this.#unanswered.add(service);
      if (!stop.aborted) this.#retries.failed();
    }
    return hasAnswered;
  }

  /**
   * The routes to other nodes' pods may come later than the agent. One endpoint stands for all the
   * silent ones, so that a policy which blocks thousands costs one probe now and then.
   */
  async #retry(stop: AbortSignal): Promise<void> {
    for (const service of this.#unanswered) {
      if (this.#changed.has(service)) continue;
      this.#unanswered.delete(service);
      const silent = this.cluster.targetsOf(service).filter((each) => !this.answered.has(each));
      if (!silent.length) continue;
      const sample = silent[Math.floor(Math.random() * silent.length)];
      if (!await this.#probe(service, sample, stop)) break;
      for (const target of silent) this.#tried.delete(target);
      this.changed([service]);
    }
    if (stop.aborted) return;
    if (!this.#unanswered.size) this.#retries.reset();
    await this.resume();
  }

  /** It reads every Service, and so waits for more changes than there are Services. */
  #forgetDeparted(): void {
    const services = this.cluster.services();
    if (++this.#changesSinceSweep <= services.size) return;
    this.#changesSinceSweep = 0;
    const present = [...services.keys()].flatMap((each) => this.cluster.targetsOf(each));
    for (const set of [this.answered, this.#tried]) set.keepOnly(present);
    for (const each of this.#unanswered) if (!services.has(each)) this.#unanswered.delete(each);
  }
}
