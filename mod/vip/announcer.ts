import { familyOf, sameJson, subnetsWith } from "../../rules/model/mod.ts";
import type { Ruleset } from "../../rules/nft/mod.ts";
import { STEP_MS } from "../../rules/vip/mod.ts";
import type { VipStatus } from "../../rules/vip/status.ts";
import { LinkChanges } from "../linux/net/links.ts";
import { removeVip } from "../linux/net/vip_addresses.ts";
import { describeError, log } from "../log/mod.ts";
import { Surroundings } from "./host_network.ts";
import { failureToOpen, inDoubt, linkIsDown, type Obstacle, obstacleTo } from "./obstacles.ts";
import { type Counts, Segment } from "./segment.ts";
import type { ElectionSettings } from "./settings.ts";
import { reportOn } from "./status.ts";
import { Wanted, type WantedAddress } from "./wanted.ts";

/** Routes and Nodes change without notice to us, and what failed may work by now. */
const SURVEY_MS = 10_000;
const RETRY_MS = 1000;

/** Stands in the election for each of the Services' addresses that lies on one of our links. */
export class Announcer {
  readonly #wanted = new Wanted();
  readonly #segments = new Map<string, Segment>();
  #addresses: readonly WantedAddress[] = [];
  #obstacles = new Map<string, Obstacle>();
  #ruleset?: Ruleset;
  #routerIds?: ElectionSettings["routerIds"];
  #surroundings?: Surroundings;
  #surveyedAt = -Infinity;
  /** Present while there is an address to look after. */
  #running?: { readonly timer: ReturnType<typeof setInterval>; readonly changes: LinkChanges };
  #failure?: { readonly message: string; readonly at: number };

  constructor(private readonly settings: () => ElectionSettings, private readonly counts: Counts) {}

  /** Call once the kernel has the ruleset. With no `services`, any may have changed. */
  update(ruleset: Ruleset, services?: Iterable<string>): void {
    const isWhole = ruleset !== this.#ruleset || !services;
    this.#ruleset = ruleset;
    if (!this.#wanted.update(ruleset, isWhole ? undefined : services)) return;
    const former = this.#addresses;
    this.#addresses = this.#wanted.list();
    if (isWhole || !sameJson(former, this.#addresses)) this.#guarded(() => this.#survey());
  }

  /** Lets go of the rest at once, until an update brings them back. */
  keepOnly(isKept: (address: string) => boolean, why: string): void {
    if (this.#addresses.every(({ address }) => isKept(address) || this.#obstacles.has(address))) {
      return;
    }
    this.#addresses = this.#addresses.filter(({ address }) => isKept(address));
    this.#guarded(() => {
      for (const segment of this.#segments.values()) segment.withdraw((each) => !isKept(each), why);
    });
  }

  handOver(): void {
    this.#guarded(() => {
      for (const { election } of this.#segments.values()) election.handOver(performance.now());
    });
  }

  report(): VipStatus[] {
    const [segments, failure] = [[...this.#segments.values()], this.#recentFailure];
    return this.#addresses.map((wanted) => {
      const segment = segments.find(({ election }) => election.candidacies.has(wanted.address));
      const obstacle = this.#obstacles.get(wanted.address);
      const report = reportOn(wanted, obstacle, segment, this.#ruleset!.state);
      return failure && !report.problem ? { ...report, problem: inDoubt(failure) } : report;
    });
  }

  close(): void {
    const seconds = Math.ceil(this.settings().graceMs / 1000);
    if (!seconds) this.handOver();
    for (const segment of this.#segments.values()) {
      this.#guarded(() => segment.renew(seconds));
      segment.close();
    }
    this.#segments.clear();
    this.#stop();
  }

  #step(): void {
    const now = performance.now();
    // After a stall longer than a lease, this also finds that the addresses have run out.
    if (this.#running!.changes.happened() || now - this.#surveyedAt >= SURVEY_MS) this.#survey();
    for (const segment of this.#segments.values()) segment.step(now);
  }

  /** Gives each address to the election on its link, or notes what stands in the way. */
  #survey(): void {
    const ruleset = this.#ruleset!;
    this.#surveyedAt = performance.now();
    if (!this.#addresses.length) this.#stop();
    else {
      this.#running ??= {
        changes: new LinkChanges(),
        timer: setInterval(() => this.#guarded(() => this.#step()), STEP_MS),
      };
    }
    const surroundings = this.#surroundings = new Surroundings(ruleset.context.families);
    this.#closeOutdated(surroundings);

    const placed = new Map<string, Segment>();
    const inherited = new Map(surroundings.leases);
    for (const segment of this.#segments.values()) {
      for (const address of segment.election.candidacies.keys()) inherited.delete(address);
    }
    this.#obstacles = new Map();
    for (const [i, { address, fitness }] of this.#addresses.entries()) {
      const place = obstacleTo(address, i, ruleset, surroundings) ?? this.#segmentFor(address);
      if (!(place instanceof Segment)) {
        this.#obstacles.set(address, place);
        continue;
      }
      const isInherited = inherited.get(address)?.index === place.link.index;
      place.stand(address, fitness, isInherited && inherited.delete(address));
      placed.set(address, place);
    }
    for (const lease of inherited.values()) removeVip(lease);
    for (const [name, segment] of this.#segments) {
      segment.withdraw(
        (each) => placed.get(each) !== segment,
        "it is no longer to be announced here",
      );
      if (segment.election.candidacies.size) segment.restoreLeases(this.#surveyedAt);
      else this.#close(name);
    }
  }

  /** A node whose link returns must find out anew whether the address is free. */
  #closeOutdated({ links }: Surroundings): void {
    const { routerIds } = this.settings();
    for (const [name, segment] of this.#segments) {
      const { index, mac, running } = links.get(name) ?? {};
      const isSame = running && index === segment.link.index && mac === segment.mac;
      if (!isSame) segment.withdraw(() => true, `${name} has lost its link`);
      if (!isSame || !sameJson(routerIds, this.#routerIds)) this.#close(name);
    }
    this.#routerIds = routerIds;
  }

  /** Of two interfaces in its subnet, the one that has it already. */
  #segmentFor(address: string): Segment | Obstacle {
    const { lan, settings: { nodeName: node } } = this.#ruleset!.context;
    const { links, leases } = this.#surroundings!;
    const names = lan ? subnetsWith(address, lan).map((subnet) => subnet.interface) : [];
    const usable = names.flatMap((name) => links.get(name) ?? [])
      .filter(({ running, mac }) => running && mac);
    const link = usable.find(({ index }) => index === leases.get(address)?.index) ?? usable[0];
    if (!link) return linkIsDown(address, names[0]);
    try {
      const segment = this.#segments.get(link.name) ?? new Segment(link, {
        node,
        routerIds: this.#routerIds!,
        counts: this.counts,
        surroundings: () => this.#surroundings!,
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
    return this.#failure && performance.now() - this.#failure.at < SURVEY_MS
      ? this.#failure.message
      : undefined;
  }

  /** Whatever goes wrong here, Services go on being proxied. */
  #guarded(work: () => void): void {
    try {
      work();
    } catch (error) {
      const [message, at] = [describeError(error), performance.now()];
      if (message !== this.#recentFailure) {
        log.error(`Announcing fails, and is retried: ${message}`);
      }
      this.#failure = { message, at };
      this.#surveyedAt = Math.min(this.#surveyedAt, at - SURVEY_MS + RETRY_MS);
    }
  }
}
