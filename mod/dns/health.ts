/** Keeps a verdict on each of the DNS pods behind one cluster IP. */
import type { PodVerdict } from "../../rules/dns/mod.ts";
import type { Flow } from "../../rules/nft/mod.ts";
import { type Backend, backendName } from "../../rules/select/mod.ts";
import { atMost } from "../async/mod.ts";
import { probe, type ProbeSubject, RESEND_MS } from "./probe.ts";
import type { SilenceJudge } from "./silence.ts";

export class DnsHealth {
  backends: readonly Backend[] = [];
  /** The last verdict on each pod, by its address and port. A new pod has none. */
  readonly #verdicts = new Map<string, PodVerdict>();
  /**
   * Whether the node's own queries get answers, by the latest verdict on a working pod. They do not
   * behind a network policy, or from a DNS that serves another domain.
   */
  #isNodeServed = false;
  /** It starts at random, so that the cluster's nodes do not all probe the same pod. */
  #turn = Math.floor(Math.random() * 1000);

  constructor(
    private readonly subject: ProbeSubject & { readonly nodeName: string },
    private readonly silence: SilenceJudge,
    private readonly changed: () => void,
  ) {}

  /** `undefined` selects the pods that have no verdict yet. */
  with(verdict: PodVerdict | undefined): Backend[] {
    return this.backends.filter((each) => this.#verdicts.get(backendName(each)) === verdict);
  }

  /**
   * The pods that can take queries from this node. When new pods replace all that answered, they
   * count before their first probe. Otherwise names would go uncorrected until that probe.
   */
  get usable(): Backend[] {
    const answering = this.with("answers");
    return answering.length || !this.#isNodeServed ? answering : this.with(undefined);
  }

  /** The pods that answer, and those not yet probed, which already get queries from clients. */
  get likelyToAnswer(): Backend[] {
    return [...this.with("answers"), ...this.with(undefined)];
  }

  get hasAnswering(): boolean {
    return this.#verdicts.values().some((each) => each !== "fails");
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
    const probing = this.#update(first, isDown, stop).then((verdict) => {
      hasAnswered = verdict !== "fails";
    });
    if (scope === "one") await atMost(RESEND_MS, probing);
    const others = hasAnswered ? [] : backends.filter((each) => each !== first);
    await Promise.all([probing, ...others.map((each) => this.#update(each, isDown, stop))]);
  }

  async #update(
    backend: Backend,
    isDown: boolean,
    stop: AbortSignal,
  ): Promise<PodVerdict | undefined> {
    const name = backendName(backend);
    const verdict = await this.#judge(backend, this.#verdicts.get(name), isDown, stop);
    const isListed = this.backends.some((each) => backendName(each) === name);
    if (verdict && isListed && verdict !== this.#verdicts.get(name)) {
      this.#verdicts.set(name, verdict);
      if (verdict !== "fails") this.#isNodeServed = verdict === "answers";
      this.changed();
    }
    return verdict;
  }

  async #judge(
    backend: Backend,
    former: PodVerdict | undefined,
    isDown: boolean,
    stop: AbortSignal,
  ): Promise<PodVerdict | undefined> {
    const [{ silence, subject }, { clusterIP, nodeName }] = [this, this.subject];
    const usedToAnswer = former === "answers" || former === "other domain";
    // If the pod may have just died, note its flows, since their answers prove nothing about now.
    // Silence is no news from a pod that has failed already, or is behind a known network policy.
    const isSilenceNew = usedToAnswer || former !== "fails" && !silence.isBlocked(clusterIP);
    let earlier: Promise<Flow[]> | undefined;
    const result = await probe(backend, subject, {
      mustProve: isDown || former === "fails",
      isSlow: () => earlier = isSilenceNew ? silence.flowsTo(clusterIP) : undefined,
      stop,
    });
    if (result === "silent") {
      // No client has been sent to a pod that fails, so conntrack has nothing new to say of it.
      const isSettled = former === "fails" && !silence.trustsCluster(clusterIP);
      if (isSettled) return "fails";
      return await silence.judge(clusterIP, backend, { earlier: await earlier, usedToAnswer });
    }
    // A network policy never keeps a node from its own pods, so their answers prove nothing.
    if (result && backend.endpoint.node !== nodeName) silence.setBlocked(clusterIP, false);
    return result;
  }
}
