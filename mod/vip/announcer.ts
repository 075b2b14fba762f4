import { familyOf, sameJson, subnetsWith } from "../../rules/model/mod.ts";
import type { Ruleset } from "../../rules/nft/mod.ts";
import { type Inheritance, type Merit, OVERDUE_MS } from "../../rules/vip/mod.ts";
import type { VipStatus } from "../../rules/vip/status.ts";
import type { VipLink } from "../../rules/vip/tables/mod.ts";
import { watchNetwork } from "../linux/net/links.ts";
import { routeTo } from "../linux/net/routes.ts";
import { describeError, log } from "../log/mod.ts";
import type { NodeCondition } from "./condition.ts";
import { HostNetwork } from "./host_network.ts";
import { inheritancesOn, removeLeftovers } from "./leftovers.ts";
import {
  failureToAnnounce,
  failureToOpen,
  linkIsDown,
  type Obstacle,
  obstacleTo,
} from "./obstacles.ts";
import { Segment, type SegmentOwner } from "./segment.ts";
import type { ElectionSettings } from "./settings.ts";
import { vipStatusOf } from "./status.ts";
import { StepTimer } from "./step_timer.ts";
import { type WantedVip, WantedVips } from "./wanted.ts";

/**
 * How often the VIPs are placed again with no change of the host's network. Nodes change without
 * notice to the announcer, and something that failed may work by now.
 */
const RECHECK_MS = { well: 60_000, obstructed: 10_000, failed: 1000 };
const REVIEW_MS = 5000;

export interface AnnouncerOwner
  extends Pick<SegmentOwner, "dataplane" | "took" | "malformedFrame"> {
  settings(): ElectionSettings;
  condition(): NodeCondition;
  /** Called every few seconds while there is a VIP, in a step that is due anyway. */
  review(): void;
}

/** Runs the elections: places each VIP on the interface in its subnet, and steps them all. */
export class Announcer {
  readonly #wanted = new WantedVips();
  /** By the interface's index. */
  readonly #segments = new Map<number, Segment>();
  #addresses: readonly WantedVip[] = [];
  #obstacles = new Map<string, Obstacle>();
  #ruleset?: Ruleset;
  #routerIds?: ElectionSettings["routerIds"];
  #network?: HostNetwork;
  #condition?: NodeCondition;
  #placeAt = -Infinity;
  #reviewedAt = -Infinity;
  /** True until the VIPs have been placed once. */
  #inherits = true;
  /** These two run only while there is a VIP, so that a node with none never wakes. */
  #watching?: AbortController;
  readonly #timer = new StepTimer(() => this.#step());
  #failure?: { readonly message: string; readonly at: number };

  constructor(private readonly owner: AnnouncerOwner) {}

  /** Call after the commit. Without `services`, any Service may have changed. */
  update(ruleset: Ruleset, services?: Iterable<string>): void {
    const isWhole = ruleset !== this.#ruleset || !services;
    this.#ruleset = ruleset;
    // The commit may have brought the news that this node is cordoned.
    this.reviewSoon();
    if (!this.#wanted.update(ruleset, isWhole ? undefined : services)) return;
    const former = this.#addresses;
    this.#addresses = this.#wanted.list();
    if (isWhole || !sameJson(former, this.#addresses)) this.#placeNow();
  }

  /** Call when the node's condition may have changed. */
  reviewSoon(): void {
    this.#reviewedAt = -Infinity;
  }

  servicesOf(address: string): readonly string[] {
    return this.#addresses.find((each) => each.address === address)?.services ?? [];
  }

  /** Call when another program may have changed the VIPs' tables. */
  repair(): void {
    for (const { tables } of this.#segments.values()) tables.distrust();
    this.#placeAt = -Infinity;
  }

  handOver(): void {
    for (const { election } of this.#segments.values()) election.handOver(performance.now());
    this.#step();
  }

  report(): VipStatus[] {
    const [segments, failure] = [[...this.#segments.values()], this.#recentFailure];
    return this.#addresses.map((wanted) => {
      const segment = segments.find(({ election }) => election.machines.has(wanted.address));
      const obstacle = this.#obstacles.get(wanted.address);
      const report = vipStatusOf(wanted, obstacle, segment, this.#ruleset!.state);
      return failure && !report.problem
        ? { ...report, problem: failureToAnnounce(failure) }
        : report;
    });
  }

  async close(): Promise<void> {
    const seconds = Math.ceil(this.owner.settings().graceMs / 1000);
    const segments = [...this.#segments.values()];
    this.#segments.clear();
    this.#addresses = [];
    this.#stop();
    for (const segment of segments) {
      if (!seconds || !segment.outlastsAgent) segment.election.handOver(performance.now());
      await segment.close();
      await segment.tables.extendLease(seconds).catch((error) => this.#failed(error));
    }
  }

  #placeNow(): void {
    this.#placeAt = -Infinity;
    this.#step();
  }

  /** A fault here is logged and retried, so that it never stops the proxying. */
  #step(): void {
    const now = performance.now();
    let dueAt = now + OVERDUE_MS;
    try {
      if (now >= this.#placeAt) this.#placeVips(now);
      if (now - this.#reviewedAt >= REVIEW_MS) this.#review(now);
      for (const segment of this.#segments.values()) dueAt = Math.min(dueAt, segment.step(now));
    } catch (error) {
      this.#failed(error);
    }
    if (!this.#addresses.length && !this.#segments.size) return this.#stop();
    this.#timer.wakeBy(dueAt);
  }

  #review(now: number): void {
    this.#reviewedAt = now;
    if (!sameJson(this.#condition, this.owner.condition())) this.#placeVips(now);
    this.owner.review();
  }

  /** Enters each VIP in the election on its link, or records what prevents that. */
  #placeVips(now: number): void {
    const ruleset = this.#ruleset!;
    // If this throws, it is tried again soon.
    this.#placeAt = now + RECHECK_MS.failed;
    if (this.#addresses.length && !this.#watching) this.#watch();
    const network = this.#network = new HostNetwork(ruleset.context.families);
    const condition = this.#condition = this.owner.condition();
    this.#dropLostLinks(network);

    const placed = new Map<string, Segment>();
    const inheritances = new Map<Segment, ReadonlyMap<string, Inheritance>>();
    this.#obstacles = new Map();
    for (const [i, { address, fitness, preference }] of this.#addresses.entries()) {
      const place = obstacleTo(address, i, ruleset, network) ?? this.#segmentFor(address);
      if (!(place instanceof Segment)) {
        this.#obstacles.set(address, place);
        continue;
      }
      if (this.#inherits && !inheritances.has(place)) {
        inheritances.set(place, inheritancesOn(this.owner.dataplane, place.link.index));
      }
      const isFaulty = condition.faults[familyOf(address)] !== undefined;
      const merit: Merit = { isFaulty, fitness, availability: condition.availability, preference };
      place.join(address, merit, inheritances.get(place)?.get(address));
      placed.set(address, place);
    }
    for (const segment of this.#segments.values()) {
      segment.leave((each) => placed.get(each) !== segment, "it is no longer to be announced here");
      if (!segment.election.machines.size) this.#close(segment);
      else if (segment.tables.refused.size) segment.tables.distrust();
    }
    if (this.#inherits) this.#removeLeftovers();
    this.#placeAt = now + RECHECK_MS[this.#obstacles.size ? "obstructed" : "well"];
  }

  /** A node that loses its link releases its VIPs, since it must probe for them when it returns. */
  #dropLostLinks({ links }: HostNetwork): void {
    const { routerIds } = this.owner.settings();
    for (const segment of this.#segments.values()) {
      const { name, index } = segment.link;
      const link = links.get(name);
      if (link?.running && link.mac && link.index === index) {
        segment.refresh({ name, index, mac: link.mac });
        if (!sameJson(routerIds, this.#routerIds)) segment.election.useRouterIds(routerIds);
      } else {
        segment.leave(() => true, `${name} has lost its link`);
        this.#close(segment);
      }
    }
    this.#routerIds = routerIds;
  }

  /**
   * Of two interfaces in the VIP's subnet, this takes the one that the subnet is routed by. Under a
   * strict `rp_filter` the other drops every client's packets.
   */
  #segmentFor(address: string): Segment | Obstacle {
    const { lan } = this.#ruleset!.context;
    const names = lan ? subnetsWith(address, lan).map((subnet) => subnet.interface) : [];
    const usable = names.flatMap((name): VipLink[] => {
      const link = this.#network!.links.get(name);
      return link?.running && link.mac ? [{ name, index: link.index, mac: link.mac }] : [];
    });
    const routed = usable.length > 1 ? routeTo(address)?.index : undefined;
    const link = usable.find(({ index }) => index === routed) ?? usable[0];
    if (!link) return linkIsDown(address, names[0]);
    try {
      const segment = this.#segments.get(link.index) ?? this.#open(link);
      segment.listenIn(familyOf(address));
      return segment;
    } catch (error) {
      return failureToOpen(address, link.name, error);
    }
  }

  #open(link: VipLink): Segment {
    const { owner } = this;
    const segment = new Segment(link, this.#routerIds!, {
      node: this.#ruleset!.context.settings.nodeName,
      dataplane: owner.dataplane,
      network: () => this.#network!,
      isNodeAddress: (address) =>
        this.#ruleset!.state.nodes.values().some(({ addresses }) => addresses.includes(address)),
      activeNodeChanged: () => this.reviewSoon(),
      took: (address, takeover) => owner.took(address, takeover),
      malformedFrame: () => owner.malformedFrame(),
    });
    this.#segments.set(link.index, segment);
    return segment;
  }

  #close(segment: Segment): void {
    this.#segments.delete(segment.link.index);
    segment.close().catch((error) => this.#failed(error));
  }

  /** Waits for the new tables, so that a VIP that is kept is answered for throughout. */
  async #removeLeftovers(): Promise<void> {
    this.#inherits = false;
    const segments = [...this.#segments.values()];
    for (const segment of segments) segment.flush();
    await Promise.all(segments.map(({ tables }) => tables.settled));
    await removeLeftovers(this.owner.dataplane, (index) => this.#segments.has(index));
  }

  /** The next step takes the change in, so that a storm of them costs a few snapshots a second. */
  #watch(): void {
    const { signal } = this.#watching = new AbortController();
    watchNetwork(() => this.#placeAt = -Infinity, signal).catch((error) => {
      [this.#watching, this.#placeAt] = [undefined, performance.now() + RECHECK_MS.failed];
      this.#failed(error);
    });
  }

  #stop(): void {
    this.#timer.stop();
    this.#watching?.abort();
    this.#watching = undefined;
  }

  get #recentFailure(): string | undefined {
    return this.#failure && performance.now() - this.#failure.at < RECHECK_MS.obstructed
      ? this.#failure.message
      : undefined;
  }

  #failed(error: unknown): void {
    const [message, at] = [describeError(error), performance.now()];
    if (message !== this.#recentFailure) {
      log.error(`Cannot announce the VIPs, and will keep trying: ${message}`);
    }
    this.#failure = { message, at };
  }
}
