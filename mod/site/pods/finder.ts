/** Serves the site's pods where they are now, which after a power failure the cluster cannot say. */
import { type Delivery, type Endpoint, NO_NEWS, sameJson } from "../../../rules/model/mod.ts";
import {
  changedAddresses,
  NO_OVERRIDES,
  type Override,
  type Overrides,
  podKey,
} from "../../../rules/select/mod.ts";
import { atMost } from "../../async/mod.ts";
import type { Settings } from "../../config/settings.ts";
import type { AgentContext } from "../../feature/feature.ts";
import type { NodeFacts, Overrider } from "../../feature/observer.ts";
import type { FeatureStatus } from "../../feature/view.ts";
import { type Finding, warning } from "../../log/finding.ts";
import { describeError, log, OperatorError } from "../../log/mod.ts";
import { bootId } from "../../state/clock.ts";
import { PeersFile } from "../peers/file.ts";
import type { Peer } from "../peers/peer.ts";
import { Peers } from "../peers/peers.ts";
import { PodsEndpoint } from "../peers/protocol.ts";
import { type PodAddressSettings, trustsAddresses } from "../settings.ts";
import { isSourceConnected } from "../source_state.ts";
import { PlacedPods } from "./by_node.ts";
import { followSandboxes } from "./follow.ts";
import { OwnPods } from "./local.ts";
import { Doubts, type NodeDoubt } from "./unconfirmed.ts";

/** How long the first rules wait for the peers, so that a restart holds nothing back. */
const FIRST_ANSWERS_MS = 500;
const UNSETTLED_MS = 5000;

export class PodFinder implements Overrider {
  readonly #boot = bootId();
  readonly #doubts: Doubts;
  readonly #own = new OwnPods(() => this.#update(), () => this.#endpoint.changed());
  readonly #endpoint = new PodsEndpoint({
    about: () => this.#about(),
    reportOf: (uid) => this.#own.report(uid),
    isOccupied: (address) => this.#own.isOccupied(address),
    calledBy: (name) => this.#peers?.calledBy(name),
  });
  #peers?: Peers;
  #file?: PeersFile;
  #wasInDoubt = false;
  #facts?: NodeFacts;
  #placed?: PlacedPods;
  #earlier = NO_OVERRIDES;
  #ofOwnPods: readonly [string, Override][] = [];
  #current = NO_OVERRIDES;
  #cache?: { readonly settings: PodAddressSettings; readonly stop: AbortController };
  #cacheError?: string;
  #timer?: ReturnType<typeof setTimeout>;
  #isClosed = false;

  constructor(
    private readonly agent: Pick<
      AgentContext,
      "view" | "requestCommit" | "confirmSource" | "nodes" | "healthRoutes"
    >,
  ) {
    agent.healthRoutes["/pods"] = this.#endpoint.answer;
    this.#doubts = new Doubts(agent, {
      isAway: (name) => this.#peers?.get(name)?.failure?.presence === "gone",
      ended: (doubt) => this.#confirmed(doubt),
    });
  }

  prepare(settings: Settings): void {
    this.#file = new PeersFile(settings.savedState.directory);
    const saved = this.#file.read() ?? [];
    const others = saved.filter(({ name }) => name !== settings.rules.nodeName);
    this.#wasInDoubt = others.length < saved.length;
    this.#peers = new Peers(this.agent, {
      doubts: this.#doubts,
      facts: () => this.#facts!,
      podsOn: (name) => this.#placed!.on(name),
      changed: (peer) => this.#update(peer),
    }, others);
    this.#followCache(settings.podAddresses);
  }

  settle(): Promise<void> {
    const answers = this.#peers!.all().map(({ link }) => link.tried);
    return atMost(FIRST_ANSWERS_MS, Promise.all([this.#own.settle(), ...answers]));
  }

  overrides(facts: NodeFacts, news: Delivery, earlier: Overrides): Overrides {
    const [former, peers, { nodeName }] = [this.#facts, this.#peers!, facts.context.settings];
    const isOwnNews = facts !== former || earlier !== this.#earlier;
    [this.#facts, this.#earlier] = [facts, earlier];
    if (facts !== former) this.#takeFacts(facts, !former);
    const moved = this.#placed!.update(news);
    peers.update(facts, news, this.#doubts.get(nodeName) !== undefined);
    if (isSourceConnected(facts, this.agent)) this.#doubts.review(facts.state, news);

    if (isOwnNews || moved.has(nodeName)) this.#updateOwn();
    const touched = peers.all().filter(({ name }) => facts !== former || moved.has(name));
    for (const peer of touched) {
      peer.update();
      // A pod that the cluster has just listed is where it says, and its node tells of any move.
      const matters = facts !== former || news.wasMissed || peer.isInDoubt || peer.overrides.length;
      if (former && matters && !peer.failure) peer.link.askAgain();
    }
    if (isOwnNews || moved.size) this.#publish();
    return this.#current;
  }

  tick(): void {
    if (!this.#facts || !isSourceConnected(this.#facts, this.agent)) return;
    this.#doubts.review(this.#facts.state, NO_NEWS);
    this.#peers!.tick();
  }

  status(): FeatureStatus {
    if (!this.#cache) return {};
    return {
      cache: { directory: this.#cache.settings.directory, sandboxes: this.#own.sandboxCount },
      peers: this.#peers!.all().map((peer) => peer.status()),
      peersAreCapped: this.#peers!.isFull,
    };
  }

  concerns(): Finding[] {
    // While the cluster is heard and believed, a peer's agent may be upgraded in peace.
    const isOffline = this.#facts && !isSourceConnected(this.#facts, this.agent);
    const unanswered = (this.#peers?.all() ?? [])
      .filter((peer) => peer.failure && (peer.isInDoubt || isOffline) && peer.pods().length);
    return [
      ...this.#cacheError ? [`${this.#cacheError}.`] : [],
      ...unanswered.map(({ name, failure }) =>
        `Cannot ask ${name} where its pods are: ${failure!.reason}. Its agent needs the same ` +
        "health port as this one, open to the site."
      ),
    ].map((message) => warning("PodsNotFound", message));
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    clearTimeout(this.#timer);
    this.#cache?.stop.abort();
    for (const part of [this.#own, this.#doubts, this.#peers]) part?.close();
    await this.#file?.flush();
  }

  #takeFacts(facts: NodeFacts, isFirst: boolean): void {
    const { settings, state, context: { settings: { nodeName } } } = facts;
    this.#placed = new PlacedPods(facts, (name) => this.#peers!.get(name)?.addresses);
    this.#followCache(settings.podAddresses);
    const { directory } = settings.savedState;
    if (directory !== this.#file!.directory) this.#file = new PeersFile(directory);
    if (!isFirst || settings.manifests) return;
    const node = state.nodes.get(nodeName);
    // With no saved state to compare with, the kubelet's last report tells of a reboot.
    const rebooted = facts.isSaved ? facts.rebooted : node?.boot && node.boot !== this.#boot;
    if (rebooted || this.#wasInDoubt) this.#doubts.raise(nodeName, "reboot", node, this.#boot);
    this.#endpoint.changed();
  }

  #followCache(settings: PodAddressSettings | undefined): void {
    if (sameJson(settings, this.#cache?.settings)) return;
    this.#cache?.stop.abort();
    this.#cache = settings && { settings, stop: new AbortController() };
    this.#cacheError = undefined;
    this.#own.forget();
    if (!this.#cache) return;
    followSandboxes(this.#cache.settings, (reading) => {
      this.#cacheError = reading instanceof OperatorError ? describeError(reading) : undefined;
      if (reading instanceof OperatorError) return;
      this.#own.setSandboxes(reading);
      this.#update();
    }, this.#cache.stop.signal);
  }

  /** A node whose pods keep their addresses has no reboot to tell of. */
  #about(): { node: string; rebooted: boolean; boot?: string } {
    const { settings } = this.agent.view();
    const node = settings.rules.nodeName;
    if (trustsAddresses(settings)) return { node, rebooted: false };
    return { node, rebooted: this.#doubts.get(node) !== undefined, boot: this.#boot };
  }

  #confirmed(doubt: NodeDoubt): void {
    const peer = this.#peers!.get(doubt.name);
    if (doubt.cause !== "no agent") {
      log.info(`The kubelet of ${doubt.name} has reported, so its pods' addresses are believed`);
    }
    if (peer) {
      peer.confirmed(doubt);
      this.#peers!.dropIfAgentless(peer);
    } else this.#endpoint.changed();
    this.#update(peer);
  }

  /** For news of a peer, or else of this node, that no commit brought. */
  #update(peer?: Peer): void {
    if (!this.#facts || this.#isClosed) return;
    if (peer) peer.update();
    else this.#updateOwn();
    if (this.#publish()) this.agent.requestCommit();
  }

  #updateOwn(): void {
    const [facts, earlier] = [this.#facts!, this.#earlier];
    const { nodeName } = facts.context.settings;
    // An endpoint that names no pod was written by hand, so there is no kubelet to wait for.
    const isInDoubt = (endpoint: Endpoint): boolean =>
      !trustsAddresses(facts.settings) && this.#doubts.covers(nodeName, endpoint) &&
      (endpoint.uid !== undefined || facts.isSaved);
    const mayDiffer = this.#own.knowsAny || this.#doubts.get(nodeName) || earlier.size;
    this.#ofOwnPods = this.#own.overrides(mayDiffer ? this.#placed!.on(nodeName) : [], {
      isConnected: isSourceConnected(facts, this.agent),
      predatesBoot: ({ endpoint }) =>
        isInDoubt(endpoint) ||
        earlier.size > 0 && earlier.get(podKey(endpoint))?.predatesBoot === true,
    });
    clearTimeout(this.#timer);
    if (this.#own.isUnsettled) this.#timer = setTimeout(() => this.#update(), UNSETTLED_MS);
  }

  /** Returns whether the overrides have changed. */
  #publish(): boolean {
    const [peers, name] = [this.#peers!.all(), this.#facts!.context.settings.nodeName];
    // The state will soon carry this boot's ID, and a restart would then forget the reboot.
    const own = this.#doubts.get(name) ? [{ name, inDoubt: true } as const] : [];
    this.#file!.save([...own, ...peers.map((peer) => peer.saved())]);
    const overrides = new Map([...peers.flatMap((peer) => peer.overrides), ...this.#ofOwnPods]);
    if (!changedAddresses(this.#current, overrides).length) return false;
    this.#current = overrides;
    return true;
  }
}
