/** Serves the site's pods where they are now, which after a power failure the cluster cannot say. */
import type { Delivery, Node } from "../../../rules/model/mod.ts";
import type { Overrides, PlacedPod } from "../../../rules/select/mod.ts";
import {
  changedAddresses,
  isCredibleMove,
  NO_OVERRIDES,
  podKey,
} from "../../../rules/select/mod.ts";
import { sleep } from "../../async/mod.ts";
import type { PodAddressSettings } from "../../config/settings.ts";
import { DEFAULT_HEALTH_PORT } from "../../config/table/host.ts";
import type { Inspectable } from "../../inspect/view.ts";
import { describeError, OperatorError } from "../../log/mod.ts";
import { type Handler, textResponse } from "../../serve/http.ts";
import { followSandboxes } from "../../sources/sandboxes/follow.ts";
import type { NodeFacts } from "../overrider.ts";
import { Neighbour } from "./neighbour.ts";
import { type Circumstances, OwnPods } from "./own_pods.ts";
import { PlacedPods } from "./placed_pods.ts";
import { answerPods } from "./protocol.ts";

const ROUND_MS = 1000;
/** How long the first rules wait for the neighbours, so that a restart holds nothing back. */
const FIRST_ANSWERS_MS = 500;

export class PodFinder {
  #current = NO_OVERRIDES;
  #facts?: NodeFacts;
  #earlier = NO_OVERRIDES;
  #wasConnected = false;
  #hasReadCache = false;
  #cacheError?: string;
  readonly #placed = new PlacedPods();
  readonly #own = new OwnPods(() => this.#update());
  /** Those that are being asked, by name. */
  readonly #neighbours = new Map<string, Neighbour>();
  readonly #stop = new AbortController();
  readonly #timer = setInterval(() => this.#round(), ROUND_MS);

  constructor(
    settings: PodAddressSettings,
    private readonly agent: Inspectable,
    private readonly changed: () => void,
  ) {
    followSandboxes(settings, (reading) => {
      this.#cacheError = reading instanceof OperatorError ? describeError(reading) : undefined;
      if (reading instanceof OperatorError) return;
      this.#hasReadCache = true;
      this.#own.setSandboxes(reading);
      this.#update();
    }, this.#stop.signal);
  }

  readonly answer: Handler = (request) => {
    const { settings, basis } = this.agent.view();
    if (!this.#hasReadCache) return textResponse("the CNI cache cannot be read\n", 503);
    const rebooted = !settings.savedState.trustPodAddresses &&
      (this.#facts?.rebooted ?? basis === "none");
    const about = { node: settings.rules.nodeName, rebooted };
    return answerPods(request, about, (uid) => this.#own.report(uid));
  };

  overrides(facts: NodeFacts, news: Delivery, earlier: Overrides): Overrides {
    const isNews = this.#placed.update(facts, news) || earlier !== this.#earlier;
    [this.#facts, this.#earlier] = [facts, earlier];
    if (isNews) this.#recompute();
    return this.#current;
  }

  async settle(): Promise<void> {
    const answers = Promise.all([this.#own.settle(), this.#askNeighbours()]);
    await Promise.race([answers, sleep(FIRST_ANSWERS_MS, this.#stop.signal)]);
  }

  concerns(): string[] {
    const unanswered = [...this.#neighbours].filter(([, { error }]) => error);
    return [
      ...this.#cacheError ? [`${this.#cacheError}.`] : [],
      ...unanswered.map(([name, { error }]) =>
        `Cannot ask ${name} where its pods are: ${error}. Its agent needs --pod-addresses, ` +
        "and the same health port as this one, open to the site."
      ),
    ];
  }

  close(): void {
    this.#stop.abort();
    clearInterval(this.#timer);
    this.#own.close();
    for (const neighbour of this.#neighbours.values()) neighbour.close();
  }

  get #isConnected(): boolean {
    return !this.#facts?.isSaved && this.agent.view().source?.connected === true;
  }

  #round(): void {
    if (this.#isConnected !== this.#wasConnected || this.#own.isUnsettled) this.#update();
    this.#askNeighbours();
  }

  #askNeighbours(): Promise<unknown> {
    const wanted = [...this.#placed.byNeighbour].filter((each) => this.#needsAsking(...each));
    for (const [name, neighbour] of this.#neighbours) {
      if (wanted.some(([{ key }]) => key === name)) continue;
      neighbour.close();
      this.#neighbours.delete(name);
    }
    const port = this.#facts?.settings.healthzAddress?.port ?? DEFAULT_HEALTH_PORT;
    return Promise.all(wanted.map(([node, pods]) => this.#neighbourOf(node).ask(node, port, pods)));
  }

  /** The cluster's return does not end it: the cluster learns the new addresses only later. */
  #needsAsking(node: Node, pods: readonly PlacedPod[]): boolean {
    return !this.#isConnected || node.unheard ||
      pods.map(({ endpoint }) => podKey(endpoint))
        .some((key) => this.#current.has(key) || this.#earlier.get(key)?.heldFor);
  }

  #neighbourOf({ key }: Node): Neighbour {
    if (!this.#neighbours.has(key)) this.#neighbours.set(key, new Neighbour(() => this.#update()));
    return this.#neighbours.get(key)!;
  }

  #update(): void {
    if (this.#facts && !this.#stop.signal.aborted && this.#recompute()) this.changed();
  }

  #recompute(): boolean {
    const { rebooted, settings, state, host } = this.#facts!;
    const isAfterReboot = rebooted && !settings.savedState.trustPodAddresses;
    const now: Circumstances = {
      isConnected: this.#wasConnected = this.#isConnected,
      predatesBoot: ({ endpoint }) =>
        isAfterReboot || this.#earlier.get(podKey(endpoint))?.predatesBoot === true,
    };
    const overrides = this.#own.overrides(this.#placed.own, now);
    const nodeAddresses = [...host.addresses, ...state.nodes.values().flatMap((e) => e.addresses)];
    for (const [node, pods] of this.#placed.byNeighbour) {
      const isCredible = (listed: string, address: string): boolean =>
        isCredibleMove(listed, address, node, settings.clusterCidrs, nodeAddresses);
      for (const found of this.#neighbourOf(node).overrides(pods, now, isCredible)) {
        overrides.set(...found);
      }
    }
    if (!changedAddresses(this.#current, overrides).length) return false;
    this.#current = overrides;
    return true;
  }
}
