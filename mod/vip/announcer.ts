import { familyOf, sameJson, subnetsWith } from "../../rules/model/mod.ts";
import type { Ruleset } from "../../rules/nft/mod.ts";
import { STEP_MS } from "../../rules/vip/mod.ts";
import type { VipStatus } from "../../rules/vip/status.ts";
import { LinkChanges } from "../linux/net/links.ts";
import { removeVip } from "../linux/net/vip_addresses.ts";
import { describeError, log } from "../log/mod.ts";
import { HostNetwork } from "./host_network.ts";
import {
  failureToAnnounce,
  failureToOpen,
  linkIsDown,
  type Obstacle,
  obstacleTo,
} from "./obstacles.ts";
import { type ElectionListener, Segment } from "./segment.ts";
import type { ElectionSettings } from "./settings.ts";
import { vipStatusOf } from "./status.ts";
import { type WantedVip, WantedVips } from "./wanted.ts";

/**
 * How often the VIPs are placed again without a change of links. Routes and Nodes change without
 * notice to the announcer, and something that failed may work by now.
 */
const RECHECK_MS = 10_000;
const RETRY_MS = 1000;

/** Runs the elections: places each VIP on the interface in its subnet, and steps them all. */
export class Announcer {
  readonly #wanted = new WantedVips();
  readonly #segments = new Map<string, Segment>();
  #addresses: readonly WantedVip[] = [];
  #obstacles = new Map<string, Obstacle>();
  #ruleset?: Ruleset;
  #routerIds?: ElectionSettings["routerIds"];
  #network?: HostNetwork;
  #placedAt = -Infinity;
  /** Present only while there is a VIP, so that a node with none runs no timer. */
  #running?: { readonly timer: ReturnType<typeof setInterval>; readonly changes: LinkChanges };
  #failure?: { readonly message: string; readonly at: number };

  constructor(
    private readonly settings: () => ElectionSettings,
    private readonly listener: ElectionListener,
  ) {}

  /** Call after the commit. Without `services`, any Service may have changed. */
  update(ruleset: Ruleset, services?: Iterable<string>): void {
    const isWhole = ruleset !== this.#ruleset || !services;
    this.#ruleset = ruleset;
    if (!this.#wanted.update(ruleset, isWhole ? undefined : services)) return;
    const former = this.#addresses;
    this.#addresses = this.#wanted.list();
    if (isWhole || !sameJson(former, this.#addresses)) this.#catching(() => this.#placeVips());
  }

  /** Releases all other VIPs at once. They stay out of the election until an update adds them. */
  keepOnly(isKept: (address: string) => boolean, why: string): void {
    if (this.#addresses.every(({ address }) => isKept(address) || this.#obstacles.has(address))) {
      return;
    }
    this.#addresses = this.#addresses.filter(({ address }) => isKept(address));
    this.#catching(() => {
      for (const segment of this.#segments.values()) segment.leave((each) => !isKept(each), why);
    });
  }

  handOver(): void {
    this.#catching(() => {
      for (const { election } of this.#segments.values()) election.handOver(performance.now());
    });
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

  close(): void {
    const seconds = Math.ceil(this.settings().graceMs / 1000);
    if (!seconds) this.handOver();
    for (const segment of this.#segments.values()) {
      this.#catching(() => segment.renew(seconds));
      segment.close();
    }
    this.#segments.clear();
    this.#stop();
  }

  #step(): void {
    const now = performance.now();
    // After a stall longer than the addresses' lifetime, this also finds that they have expired.
    if (this.#running!.changes.happened() || now - this.#placedAt >= RECHECK_MS) this.#placeVips();
    for (const segment of this.#segments.values()) segment.step(now);
  }

  /** Enters each VIP in the election on its link, or records what prevents that. */
  #placeVips(): void {
    const ruleset = this.#ruleset!;
    this.#placedAt = performance.now();
    if (!this.#addresses.length) this.#stop();
    else {
      this.#running ??= {
        changes: new LinkChanges(),
        timer: setInterval(() => this.#catching(() => this.#step()), STEP_MS),
      };
    }
    const network = this.#network = new HostNetwork(ruleset.context.families);
    this.#closeOutdated(network);

    const placed = new Map<string, Segment>();
    const inherited = new Map(network.vips);
    for (const segment of this.#segments.values()) {
      for (const address of segment.election.machines.keys()) inherited.delete(address);
    }
    this.#obstacles = new Map();
    for (const [i, { address, fitness }] of this.#addresses.entries()) {
      const place = obstacleTo(address, i, ruleset, network) ?? this.#segmentFor(address);
      if (!(place instanceof Segment)) {
        this.#obstacles.set(address, place);
        continue;
      }
      const isInherited = inherited.get(address)?.index === place.link.index;
      place.join(address, fitness, isInherited && inherited.delete(address));
      placed.set(address, place);
    }
    for (const vip of inherited.values()) removeVip(vip);
    for (const [name, segment] of this.#segments) {
      segment.leave(
        (each) => placed.get(each) !== segment,
        "it is no longer to be announced here",
      );
      if (segment.election.machines.size) segment.restoreVips(this.#placedAt);
      else this.#close(name);
    }
  }

  /**
   * Closes the segments whose link or router IDs have changed. A node that loses its link releases
   * its VIPs, since it must probe for them again when the link returns.
   */
  #closeOutdated({ links }: HostNetwork): void {
    const { routerIds } = this.settings();
    for (const [name, segment] of this.#segments) {
      const { index, mac, running } = links.get(name) ?? {};
      const isSame = running && index === segment.link.index && mac === segment.mac;
      if (!isSame) segment.leave(() => true, `${name} has lost its link`);
      if (!isSame || !sameJson(routerIds, this.#routerIds)) this.#close(name);
    }
    this.#routerIds = routerIds;
  }

  /** If two interfaces are in the VIP's subnet, the one that already has the VIP is preferred. */
  #segmentFor(address: string): Segment | Obstacle {
    const { lan, settings: { nodeName: node } } = this.#ruleset!.context;
    const { links, vips } = this.#network!;
    const names = lan ? subnetsWith(address, lan).map((subnet) => subnet.interface) : [];
    const usable = names.flatMap((name) => links.get(name) ?? [])
      .filter(({ running, mac }) => running && mac);
    const link = usable.find(({ index }) => index === vips.get(address)?.index) ?? usable[0];
    if (!link) return linkIsDown(address, names[0]);
    try {
      const segment = this.#segments.get(link.name) ?? new Segment(link, {
        node,
        routerIds: this.#routerIds!,
        listener: this.listener,
        network: () => this.#network!,
      });
      this.#segments.set(link.name, segment);
      segment.listenIn(familyOf(address));
      return segment;
    } catch (error) {
      return failureToOpen(address, link.name, error);
    }
  }

  #close(name: string): void {
    this.#segments.get(name)?.close();
    this.#segments.delete(name);
  }

  #stop(): void {
    clearInterval(this.#running?.timer);
    this.#running?.changes[Symbol.dispose]();
    this.#running = undefined;
  }

  get #recentFailure(): string | undefined {
    return this.#failure && performance.now() - this.#failure.at < RECHECK_MS
      ? this.#failure.message
      : undefined;
  }

  /** Logs a failure and schedules a retry, so that a fault here never stops the proxying. */
  #catching(work: () => void): void {
    try {
      work();
    } catch (error) {
      const [message, at] = [describeError(error), performance.now()];
      if (message !== this.#recentFailure) {
        log.error(`Cannot announce the VIPs, and will keep trying: ${message}`);
      }
      this.#failure = { message, at };
      this.#placedAt = Math.min(this.#placedAt, at - RECHECK_MS + RETRY_MS);
    }
  }
}
