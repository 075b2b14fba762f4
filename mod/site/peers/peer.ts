/** One other node of the site: what it has said of its pods, and whether that still holds. */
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
import type { Doubts, NodeDoubt } from "../pods/unconfirmed.ts";
import { healthPortOf, trustsAddresses } from "../settings.ts";
import type { PeerStatus } from "../status.ts";
import type { SavedNode } from "./file.ts";
import { type Failure, type LinkOwner, PeerLink } from "./link.ts";

/** Far shorter than any reboot, so that one is noticed before a pod has another's address. */
const REST_MS = 1000;
/** For a node of the site's label that has no agent. One that starts there will call this one. */
const LONGEST_REST_MS = 600_000;
/** Longer than an upgrade takes. After it the node is taken to have gone back to another proxy. */
const AGENT_GONE_MS = 600_000;

export interface PeerContext {
  readonly doubts: Doubts;
  facts(): NodeFacts;
  podsOn(name: string): readonly PlacedPod[];
  changed(peer: Peer): void;
}

export class Peer implements LinkOwner {
  readonly name: string;
  readonly isFound?: true;
  readonly link = new PeerLink(this);
  /** Where its agent has answered. Absent if it never has, or has been gone for long. */
  address?: string;
  /** Why the last question went unanswered. */
  failure?: Failure;
  overrides: readonly [string, Override][] = [];
  /** The boot that the cluster's addresses for its pods are from. */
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

  get isInDoubt(): boolean {
    return (this.site.doubts.get(this.name)?.cause ?? "no agent") !== "no agent";
  }

  /** An answer is not saved, so a restart must not trust the cluster where that disagreed. */
  saved(): SavedNode {
    const inDoubt = this.isInDoubt ||
      this.overrides.some(([, { address, unconfirmed }]) => address || unconfirmed);
    const { name, isFound, address, podCIDRs } = this;
    return { name, isFound, address, podCIDRs, boot: this.#boot, inDoubt: inDoubt || undefined };
  }

  status(): PeerStatus {
    const { name, failure, isInDoubt: unconfirmed } = this;
    return { name, address: this.destination()?.address, error: failure?.reason, unconfirmed };
  }

  destination(): Destination | undefined {
    const all = this.addresses;
    // One that has answered stays, or the other family's silence would look like an absence.
    const address = all.find((each) => each === this.address) ??
      all[this.address ? 0 : this.#failures % all.length];
    return address ? { address, port: healthPortOf(this.site.facts().settings) } : undefined;
  }

  pods(): readonly PlacedPod[] {
    return this.site.podsOn(this.name);
  }

  restMs(): number {
    const matters = this.address || this.isInDoubt;
    return matters ? REST_MS : retryDelayMs(this.#failures, REST_MS, LONGEST_REST_MS);
  }

  answered(report: NodeReport, to: Destination, askedAbout: readonly PlacedPod[]): void {
    const { doubts } = this.site;
    if (this.failure) log.info(`${this.name} says where its pods are again`);
    [this.address, this.failure, this.#failures] = [to.address, undefined, 0];
    this.#answeredAt = performance.now();
    this.#answer = {
      pods: new Map(Object.entries(report.pods)),
      occupied: report.occupied ?? [],
      listed: new Set(askedAbout.map(({ endpoint }) => podKey(endpoint))),
    };
    const doubt = doubts.get(this.name);
    if (!this.#isOfAnotherBoot(report)) {
      this.#boot = report.boot;
      doubts.lift(this.name);
    } else if (doubt?.cause === "absence") {
      // Its kubelet may have reported before its agent answered.
      [doubt.cause, doubt.boot] = ["reboot", report.boot];
    } else if (doubt?.cause !== "reboot" || doubt.boot !== report.boot) {
      doubts.raise(this.name, "reboot", this.node, report.boot);
    }
    this.site.changed(this);
  }

  failed(failure: Failure): void {
    const [{ doubts }, former] = [this.site, this.failure];
    this.failure = failure;
    this.#failures++;
    if (this.address && failure.reason !== former?.reason) {
      log.warn(`Cannot ask ${this.name} where its pods are: ${failure.reason}`);
    }
    // Of a node that has never had an agent, nobody would say that it is back.
    if (!this.address) return;
    if (failure.hasVanished || isAbsence(failure) && !isAbsence(former)) {
      this.#answer = undefined;
      doubts.raise(this.name, "absence", this.node);
    } else if (!doubts.get(this.name)) doubts.raise(this.name, "no agent", this.node);
    if (failure.hasVanished || failure.presence !== former?.presence) this.site.changed(this);
  }

  /** The cluster's addresses for its pods are its kubelet's latest. */
  confirmed({ cause, boot }: NodeDoubt): void {
    if (cause !== "no agent") this.#boot = boot;
    if (!this.failure) return;
    this.#answer = undefined;
    if (performance.now() - this.#answeredAt > AGENT_GONE_MS) this.address = undefined;
  }

  /** Works `overrides` out anew. */
  update(): void {
    const [{ settings, state, host }, { doubts }] = [this.site.facts(), this.site];
    const isCredible = (listed: string, address: string): boolean =>
      isCredibleMove(listed, address, this, settings.clusterCidrs, [
        ...host.addresses,
        ...state.nodes.values().flatMap(({ addresses }) => addresses),
      ]);
    this.overrides = peerOverrides(
      this.pods(),
      this.#answer,
      (endpoint) => !trustsAddresses(settings) && doubts.covers(this.name, endpoint),
      isCredible,
    );
  }

  /** Its own doubt ends by what it hears of the cluster, which this node may not have heard. */
  #isOfAnotherBoot({ boot, rebooted }: NodeReport): boolean {
    if (boot && this.#boot) return boot !== this.#boot;
    return rebooted || Boolean(boot && this.node?.boot && boot !== this.node.boot);
  }
}

function isAbsence(failure: Failure | undefined): boolean {
  return failure?.presence === "gone" || failure?.presence === "silent";
}
