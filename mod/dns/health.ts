/** Keeps a verdict on each of the DNS pods behind one cluster IP. */
import type { ProbeResult } from "../../rules/dns/mod.ts";
import { type Backend, backendName } from "../../rules/select/mod.ts";
import { atMost } from "../async/mod.ts";
import { probe, type ProbeSubject, RESEND_MS } from "./probe.ts";

export class DnsHealth {
  backends: readonly Backend[] = [];
  /** By `backendName`. A backend that has not been probed has none. */
  readonly #verdicts = new Map<string, ProbeResult>();
  /** It starts at random, so that the cluster's nodes do not all probe the same pod. */
  #turn = Math.floor(Math.random() * 1000);

  constructor(private readonly subject: ProbeSubject, private readonly changed: () => void) {}

  get failing(): Backend[] {
    return this.backends.filter((each) => this.#verdicts.get(backendName(each)) === "fails");
  }

  get hasAnswering(): boolean {
    return this.#verdicts.values().some((each) => each !== "fails");
  }

  get servesOtherDomain(): boolean {
    const all = new Set(this.#verdicts.values());
    return all.has("other domain") && !all.has("answers");
  }

  /** Returns whether they differ from those before. */
  setBackends(backends: readonly Backend[]): boolean {
    const [before, names] = [this.backends.map(backendName), backends.map(backendName)];
    this.backends = backends;
    for (const name of before) if (!names.includes(name)) this.#verdicts.delete(name);
    return before.join() !== names.join();
  }

  /**
   * With "one" the pods take turns, and the others are probed only if that one is slow to answer.
   * With `isDown`, even a new pod must prove itself as one that has failed must.
   */
  async probe(scope: "one" | "all", isDown: boolean, stop: AbortSignal): Promise<void> {
    const { backends } = this;
    if (!backends.length) return;
    const first = backends[this.#turn++ % backends.length];
    let hasAnswered = false;
    const probing = this.#probe(first, isDown, stop).then((result) => {
      hasAnswered = result !== "fails";
    });
    if (scope === "one") await atMost(RESEND_MS, probing);
    const others = hasAnswered ? [] : backends.filter((each) => each !== first);
    await Promise.all([probing, ...others.map((each) => this.#probe(each, isDown, stop))]);
  }

  async #probe(
    backend: Backend,
    isDown: boolean,
    stop: AbortSignal,
  ): Promise<ProbeResult | undefined> {
    const name = backendName(backend);
    const mustProve = isDown || this.#verdicts.get(name) === "fails";
    const result = await probe(backend, this.subject, mustProve, stop);
    const isListed = this.backends.some((each) => backendName(each) === name);
    if (result && isListed && result !== this.#verdicts.get(name)) {
      this.#verdicts.set(name, result);
      this.changed();
    }
    return result;
  }
}
