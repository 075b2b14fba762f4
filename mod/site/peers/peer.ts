/**
 * One other node of the site: what it last reported about its pods, and whether it may have
 * rebooted since. It turns the link's answers and failures into overrides for those pods.
 */
import type { Node } from "../../../rules/model/mod.ts";
import { type Override, podKey } from "../../../rules/select/mod.ts";
import {
  isCredibleMove,
  type NodeReport,
  type PeerAnswer,
  peerOverrides,
  type PlacedPod,
} from "../../../rules/site/mod.ts";
import { retryDelayMs } from "../../async/mod.ts";
import type { NodeFacts } from "../../feature/observer.ts";
import type { Destination } from "../../linux/sockets/connect.ts";
import { log } from "../../log/mod.ts";
import {
  trustsAddresses,
  type UnconfirmedNode,
  type UnconfirmedNodes,
} from "../pods/unconfirmed.ts";
import type { PeerStatus } from "../status.ts";
import type { SavedNode } from "./file.ts";
import { type Failure, type LinkOwner, PeerLink } from "./link.ts";
import { healthPortOf } from "./protocol.ts";

/**
 * The retry interval is far shorter than a reboot, so one is noticed before pods swap addresses.
 */
const REST_MS = 1000;
/**
 * Retries back off to this for a labelled node with no agent. An agent that starts there calls us.
 */
const LONGEST_REST_MS = 600_000;
/** This is longer than an upgrade takes. After it, assume that the node runs another proxy. */
const AGENT_GONE_MS = 600_000;

export interface PeerContext {
  readonly unconfirmed: UnconfirmedNodes;
  facts(): NodeFacts;
  podsOn(name: string): readonly PlacedPod[];
  changed(peer: Peer): void;
}

export class Peer implements LinkOwner {
  readonly name: string;
  readonly isFound?: true;
  readonly link = new PeerLink(this);
  /** The address at which its agent answered. Absent if it never has, or has long been gone. */
  address?: string;
  /** Why the last request failed. */
  failure?: Failure;
  overrides: readonly [string, Override][] = [];
  /** The peer's boot ID at the time when its pods got the addresses that the cluster lists. */
  #boot?: string;
  readonly #savedPodCidrs: readonly string[];
  #answer?: PeerAnswer;
  #failures = 0;
  #answeredAt = performance.now();

  /** `node` is the last version of its Node. */
  constructor(saved: SavedNode, public node: Node | undefined, private readonly site: PeerContext) {
    [this.name, this.isFound] = [saved.name, saved.isFound];
    [this.address, this.#boot] = [saved.address, saved.boot];
    this.#savedPodCidrs = saved.podCIDRs ?? [];
  }

  get ownName(): string {
    return this.site.facts().context.settings.nodeName;
  }

  get addresses(): readonly string[] {
    return this.node?.addresses ?? (this.address ? [this.address] : []);
  }

  get podCIDRs(): readonly string[] {
    return this.node?.podCIDRs ?? this.#savedPodCidrs;
  }

  get isUnconfirmed(): boolean {
    return (this.site.unconfirmed.get(this.name)?.cause ?? "no agent") !== "no agent";
  }

  /**
   * The peer's answer is not saved. If it contradicts the cluster, the peer is saved as
   * unconfirmed, so that a restarted agent does not go back to the listed addresses.
   */
  saved(): SavedNode {
    const inDoubt = this.isUnconfirmed ||
      this.overrides.some(([, { address, unconfirmed }]) => address || unconfirmed);
    const { name, isFound, address, podCIDRs } = this;
    return { name, isFound, address, podCIDRs, boot: this.#boot, inDoubt: inDoubt || undefined };
  }

  status(): PeerStatus {
    const { name, failure, isUnconfirmed: unconfirmed } = this;
    return { name, address: this.destination()?.address, error: failure?.reason, unconfirmed };
  }

  destination(): Destination | undefined {
    const all = this.addresses;
    // Stay with an address that has answered. Silence in the other family would look like an
    // absence.
    const address = all.find((each) => each === this.address) ??
      all[this.address ? 0 : this.#failures % all.length];
    return address ? { address, port: healthPortOf(this.site.facts().settings) } : undefined;
  }

  pods(): readonly PlacedPod[] {
    return this.site.podsOn(this.name);
  }

  restMs(): number {
    const matters = this.address || this.isUnconfirmed;
    return matters ? REST_MS : retryDelayMs(this.#failures, REST_MS, LONGEST_REST_MS);
  }

  answered(report: NodeReport, to: Destination, askedAbout: readonly PlacedPod[]): void {
    const { unconfirmed } = this.site;
    if (this.failure) log.info(`${this.name} answers again`);
    [this.address, this.failure, this.#failures] = [to.address, undefined, 0];
    this.#answeredAt = performance.now();
    this.#answer = {
      pods: new Map(Object.entries(report.pods)),
      occupied: report.occupied ?? [],
      listed: new Set(askedAbout.map(({ endpoint }) => podKey(endpoint))),
    };
    const entry = unconfirmed.get(this.name);
    if (!this.#isOfAnotherBoot(report)) {
      this.#boot = report.boot;
      unconfirmed.delete(this.name);
    } else if (entry?.cause === "absence") {
      // Keep the entry, not a new one: the kubelet may have reported before the agent answered.
      [entry.cause, entry.boot] = ["reboot", report.boot];
    } else if (entry?.cause !== "reboot" || entry.boot !== report.boot) {
      unconfirmed.add(this.name, "reboot", this.node, report.boot);
    }
    this.site.changed(this);
  }

  failed(failure: Failure): void {
    const [{ unconfirmed }, former] = [this.site, this.failure];
    this.failure = failure;
    this.#failures++;
    if (this.address && failure.reason !== former?.reason) {
      log.warn(`Cannot ask ${this.name} where its pods are: ${failure.reason}`);
    }
    // Never mark a node that has no agent as unconfirmed, since no agent would report its return.
    if (!this.address) return;
    if (failure.hasVanished || isAbsence(failure) && !isAbsence(former)) {
      this.#answer = undefined;
      unconfirmed.add(this.name, "absence", this.node);
    } else if (!unconfirmed.get(this.name)) unconfirmed.add(this.name, "no agent", this.node);
    if (failure.hasVanished || failure.presence !== former?.presence) this.site.changed(this);
  }

  /** Called once the peer's kubelet has reported, so that the cluster's addresses are current. */
  confirmed({ cause, boot }: UnconfirmedNode): void {
    if (cause !== "no agent") this.#boot = boot;
    if (!this.failure) return;
    this.#answer = undefined;
    if (performance.now() - this.#answeredAt > AGENT_GONE_MS) this.address = undefined;
  }

  /** Recomputes `overrides`. */
  update(): void {
    const [{ settings, state, host }, { unconfirmed }] = [this.site.facts(), this.site];
    const isCredible = (listed: string, address: string): boolean =>
      isCredibleMove(listed, address, this, settings.clusterCidrs, [
        ...host.addresses,
        ...state.nodes.values().flatMap(({ addresses }) => addresses),
      ]);
    this.overrides = peerOverrides(
      this.pods(),
      this.#answer,
      (endpoint) => !trustsAddresses(settings) && unconfirmed.needsConfirming(this.name, endpoint),
      isCredible,
    );
  }

  /**
   * Boot IDs are preferred to `rebooted`. The peer clears that flag when it receives its kubelet's
   * report, which this node may not have received yet.
   */
  #isOfAnotherBoot({ boot, rebooted }: NodeReport): boolean {
    if (boot && this.#boot) return boot !== this.#boot;
    return rebooted || Boolean(boot && this.node?.boot && boot !== this.node.boot);
  }
}

function isAbsence(failure: Failure | undefined): boolean {
  return failure?.presence === "gone" || failure?.presence === "silent";
}
