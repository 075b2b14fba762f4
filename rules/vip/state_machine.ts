/**
 * The state machine of one VIP on this node, which is either active for it or a backup (RFC 9568).
 *
 * It differs from a VRRP router's in that missing advertisements alone never cause a failover. A
 * backup first probes for the VIP by ARP or NDP, and takes it only if no host answers. The active
 * node's kernel answers those probes, so the VIP stays where it is while an agent restarts or
 * stalls.
 */
import { type Fitness, isLastResort, outranks, type Rank } from "./priority.ts";
import {
  ADVERT_MS,
  DOWN_MS,
  hasPassed,
  OVERDUE_MS,
  type ProbeIntervals,
  STEP_MS,
} from "./timing.ts";
import { type Advert, RESIGNED } from "./vrrp.ts";

/** How many probes must go unanswered, and how far apart, before a VIP counts as free. */
const PROBES = {
  /** Any device might have the address, and may be slow to answer, above all on Wi-Fi. */
  unknown: { count: 5, gapMs: 200 },
  /** The active node has stopped advertising. */
  silent: { count: 4, gapMs: STEP_MS },
  /** A node has just released the VIP. */
  freed: { count: 2, gapMs: STEP_MS },
};
/** For this long after a node releases a VIP, no other device is likely to have it. */
const FREED_MS = 5000;
/** A host that has not advertised for this long no longer counts as one of our nodes. */
const FORGET_NODE_MS = 300_000;
/**
 * The preemption delay. Nodes learn of a new endpoint at different moments, and that alone should
 * not move the VIP.
 */
const PREEMPT_MS = 1000;
/** How long to wait after a higher bid. The bidder takes the VIP sooner than this. */
const OUTBID_MS = 300;
/**
 * How long a node keeps its raised priority after a failover. The node that it replaced may be slow
 * to notice that it is isolated.
 */
const SUCCESSOR_MS = 30_000;
/**
 * How many probes a host that does not advertise must answer before the active node yields to it.
 * Where VRRP is filtered, that host may be another active node. The two then use different counts,
 * so that only one of them yields.
 */
const ANSWERS_TO_YIELD = { lowerMac: 3, higherMac: 8 };
/** The active node forgets a conflicting host after this many unanswered probes. */
const PROBES_TO_FORGET = 3;
/** When gratuitous ARP, or an unsolicited neighbour advertisement, follows the taking of a VIP. */
const ANNOUNCEMENT_DELAYS_MS = [0, 200, 1000];
const CHECKS_PER_ANNOUNCEMENT = 5;

/** Another host that has the VIP: either the active node, or a device in conflict with us. */
export interface OtherHost {
  mac: string;
  /** The host's last advertisement, if it is one of our nodes. */
  advert?: Advert;
  advertisedAt: number;
  answeredAt: number;
  /** When the host last advertised or, if it never has, when it was first seen. */
  silentSince: number;
  /** How many of our probes the host has answered since `silentSince`. */
  answers: number;
  /** Whether this node has sent the host its one unicast announcement. */
  isDefended?: boolean;
}

/** What the state machine does to the link and to the kernel. */
export interface Actions {
  /** Sends an ARP request or a neighbour solicitation, by unicast if `mac` is given. */
  probe(address: string, mac?: string): void;
  /**
   * Advertises that this node is about to take the VIP. The bid goes out at least one step ahead,
   * so that of two nodes that find the VIP free at once, one waits.
   */
  bid(address: string): void;
  /** Sends gratuitous ARP or an unsolicited neighbour advertisement to the whole link. */
  announce(address: string): void;
  /** Sends the same announcement to one conflicting host, so that no client's cache changes. */
  defend(address: string, mac: string): void;
  /**
   * Returns false if the kernel refuses the address. `from` is the node that was active before. It
   * `isSilent` if it stopped answering, and did not release the VIP.
   */
  take(address: string, from?: Advert, isSilent?: boolean): boolean;
  release(address: string, why: string): void;
}

export interface StepInput extends ProbeIntervals {
  readonly now: number;
  readonly ownMac: string;
  /** More frames arrived than could be read, so the answer to a probe may have been missed. */
  readonly isFlooded: boolean;
  readonly isIsolated: boolean;
}

export class VipStateMachine {
  fitness: Fitness = "none";
  other?: OtherHost;
  /** The priority and source address that this node last advertised for the VIP. */
  rank?: Rank;
  #isActive: boolean;
  #unanswered = 0;
  #probedAt = -Infinity;
  /** When the VIP was last released, and by which other node. */
  #freed?: { readonly at: number; readonly by?: Advert };
  /** Set while this node has a healthy endpoint and the active node has only last resorts. */
  #preemption?: { readonly since: number; hasBid?: boolean };
  #outbidUntil = -Infinity;
  /** When this node took over from a silent node, and that node's MAC address. */
  #succeeded?: { readonly at: number; readonly mac: string };
  #announceAt: number[] = [];
  #conflictChecks = 0;

  /** `isActive` is true if the agent's last run left the VIP in the kernel. */
  constructor(readonly address: string, private readonly actions: Actions, isActive = false) {
    this.#isActive = isActive;
  }

  get isActive(): boolean {
    return this.#isActive;
  }

  /** Whether this node is about to take the VIP, unless some host answers its probes. */
  get isProbing(): boolean {
    return !this.#isActive && this.fitness !== "none" && this.#unanswered > 0;
  }

  isSuccessor(now: number): boolean {
    return this.#succeeded !== undefined && now - this.#succeeded.at < SUCCESSOR_MS;
  }

  receiveAdvert(advert: Advert, now: number): void {
    const { other } = this;
    const isKnown = other?.mac === advert.mac;
    if (advert.priority === RESIGNED) {
      if (isKnown) this.#forgetOther(now);
      return;
    }
    const rival = isKnown ? undefined : this.#currentAdvert(now);
    if (rival && outranks(rival, advert)) return;
    const answeredAt = isKnown ? other.answeredAt : -Infinity;
    const { mac } = advert;
    this.other = { mac, advert, advertisedAt: now, answeredAt, silentSince: now, answers: 0 };
    this.#unanswered = 0;
  }

  receiveHigherBid(now: number): void {
    this.#outbidUntil = now + OUTBID_MS;
  }

  /** Handles an ARP or NDP message in which a host says that it has the VIP. */
  receiveClaim(mac: string, now: number): void {
    if (this.other?.mac !== mac && this.#currentAdvert(now)) return;
    // Advertisements are read before ARP and NDP, so this message may be older than the
    // advertisement in which its sender released the VIP.
    if (this.#freed?.at === now && this.#freed.by?.mac === mac) return;
    if (!this.other || this.other.mac !== mac && this.other.advert) {
      this.other = { mac, advertisedAt: -Infinity, answeredAt: now, silentSince: now, answers: 0 };
    } else if (this.#unanswered) this.other.answers++;
    [this.other.mac, this.other.answeredAt, this.#unanswered] = [mac, now, 0];
  }

  step(input: StepInput): void {
    if (this.#isActive) this.#stepAsActive(input);
    else this.#stepAsBackup(input);
    if (!this.#isActive || !(this.#announceAt[0] <= input.now)) return;
    // An isolated node sends no repeats. One could arrive just as the node rejoins the LAN, and
    // draw clients to a node that is about to yield.
    if (input.isIsolated && this.#announceAt.length < ANNOUNCEMENT_DELAYS_MS.length) return;
    this.#announceAt.shift();
    this.actions.announce(this.address);
  }

  release(why: string, now: number): void {
    if (!this.#isActive) return;
    [this.#isActive, this.#unanswered, this.#freed] = [false, 0, { at: now }];
    this.rank = this.#succeeded = undefined;
    this.actions.release(this.address, why);
  }

  /** Releases the VIP and then probes at the slowest pace, so that another node takes it first. */
  handOver(now: number): void {
    if (!this.#isActive) return;
    this.release("it is being handed over", now);
    [this.#freed, this.#probedAt] = [undefined, now];
  }

  #stepAsBackup(input: StepInput): void {
    const { now, silentNodeMs, conflictCheckMs } = input;
    const { other } = this;
    if (other && !hasPassed(OVERDUE_MS, other.advertisedAt, now)) return this.#preempt(now);
    this.#preemption = undefined;

    const isNode = other && now - other.advertisedAt < FORGET_NODE_MS;
    const isFreed = !other && this.#freed && now - this.#freed.at < FREED_MS;
    const { count, gapMs } = PROBES[isNode ? "silent" : isFreed ? "freed" : "unknown"];
    const isAnswering = other && !this.#unanswered;
    const waitMs = isAnswering ? isNode ? silentNodeMs : conflictCheckMs : gapMs;
    if (!hasPassed(waitMs, this.#probedAt, now)) return;
    if (!other && this.fitness === "none" && this.#probedAt > -Infinity) {
      this.#unanswered = 0;
    } else if (this.#unanswered < count || input.isFlooded || now < this.#outbidUntil) {
      this.#probe(now, isAnswering ? other.mac : undefined);
      if (this.#unanswered === count && this.fitness !== "none") this.actions.bid(this.address);
    } else if (!other || hasPassed(DOWN_MS, Math.max(other.advertisedAt, other.answeredAt), now)) {
      this.#succeeded = isNode ? { at: now, mac: other.mac } : undefined;
      const from = isNode ? other.advert : isFreed ? this.#freed?.by : undefined;
      [this.other, this.#freed] = [undefined, from && { at: now, by: from }];
      if (this.fitness !== "none") this.#take(now, from, isNode);
    }
  }

  /**
   * Preemption, the only case in which a VIP is taken from a live active node: that node has only
   * last resorts, and this one has a healthy endpoint.
   */
  #preempt(now: number): void {
    const advert = this.other!.advert!;
    const isBetter = this.fitness === "healthy" && isLastResort(advert);
    const preemption = this.#preemption = isBetter ? this.#preemption ?? { since: now } : undefined;
    if (!preemption || !hasPassed(PREEMPT_MS, preemption.since, now)) return;
    if (!preemption.hasBid) this.actions.bid(this.address);
    else if (now >= this.#outbidUntil) this.#take(now, advert);
    preemption.hasBid = true;
  }

  #stepAsActive({ now, ownMac, conflictCheckMs }: StepInput): void {
    const { other, rank } = this;
    if (this.fitness === "none") return this.release("this node has no usable endpoint", now);
    if (!other) {
      if (!hasPassed(conflictCheckMs, this.#probedAt, now)) return;
      // Repeat the announcement now and then, for hosts that missed the first ones.
      if (++this.#conflictChecks % CHECKS_PER_ANNOUNCEMENT === 0) this.#announceAt[0] ??= now;
      return this.#probe(now);
    }

    const advert = this.#currentAdvert(now);
    if (advert && !(rank && outranks(advert, rank))) return;
    // Yield only to a node that also answers probes. An advertisement alone could be a stray copy,
    // and then no node would be left with the VIP.
    if (advert && now - other.answeredAt < DOWN_MS) {
      return this.release(
        `${advert.node ?? advert.source} is active for it too, and has the higher priority`,
        now,
      );
    }
    // The host may be a node whose VRRP is filtered. Telling it of the conflict makes both start
    // counting answers now. Otherwise both might yield at the same moment.
    if (!other.advert && !other.isDefended) {
      other.isDefended = true;
      this.actions.defend(this.address, other.mac);
    }
    if (
      !advert && other.answers >= ANSWERS_TO_YIELD[ownMac < other.mac ? "lowerMac" : "higherMac"]
    ) {
      return this.release(`${other.mac} answers for it too`, now);
    }
    if (!hasPassed(ADVERT_MS, this.#probedAt, now)) return;
    if (this.#unanswered < PROBES_TO_FORGET) this.#probe(now);
    else this.#forgetOther(now);
  }

  #forgetOther(now: number): void {
    this.#freed = { at: now, by: this.other?.advert };
    if (this.other?.mac === this.#succeeded?.mac) this.#succeeded = undefined;
    [this.other, this.#unanswered] = [undefined, 0];
    // Clients may have cached the other host's MAC address.
    if (this.#isActive) this.#startAnnouncing(now);
  }

  #take(now: number, from?: Advert, isSilent?: boolean): void {
    [this.#unanswered, this.#preemption, this.#probedAt] = [0, undefined, now];
    this.#isActive = this.actions.take(this.address, from, isSilent);
    if (this.#isActive) this.#startAnnouncing(now);
    else this.#freed = undefined;
  }

  #startAnnouncing(now: number): void {
    this.#announceAt = ANNOUNCEMENT_DELAYS_MS.map((ms) => now + ms);
  }

  #probe(now: number, mac?: string): void {
    // Routine conflict checks go unanswered, and must not count against a host that appears later.
    this.#unanswered = this.#isActive && !this.other ? 1 : this.#unanswered + 1;
    this.#probedAt = now;
    this.actions.probe(this.address, mac);
  }

  #currentAdvert(now: number): Advert | undefined {
    return this.other && now - this.other.advertisedAt < DOWN_MS ? this.other.advert : undefined;
  }
}
