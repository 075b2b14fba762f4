/**
 * This node's part in the election for one address. Advertisements say who holds it, but no node
 * acts on their absence alone: it takes only an address for which nobody answers ARP or NDP. The
 * holder's kernel answers those, so an agent that restarts or stalls moves nothing.
 */
import type { Fitness } from "./fitness.ts";
import { isLastResort, outranks, type Rank } from "./priority.ts";
import { ADVERT_MS, DOWN_MS, hasPassed, OVERDUE_MS, type Pace, STEP_MS } from "./timing.ts";
import { type Advert, RESIGNED } from "./vrrp.ts";

/** How many questions must go unanswered, and how far apart, before an address counts as free. */
const INQUIRIES = {
  /** A device may be slow to answer, above all on Wi-Fi. */
  unknown: { questions: 5, gapMs: 200 },
  silent: { questions: 4, gapMs: STEP_MS },
  freed: { questions: 2, gapMs: STEP_MS },
};
/** For so long after a node had it, no other host is likely to. */
const FREED_MS = 5000;
/** Until a host that has stopped advertising is no longer watched as one of our nodes. */
const FORGOTTEN_MS = 300_000;
/** Nodes hear of a new endpoint at different moments, and that should move nothing. */
const PREEMPT_MS = 1000;
/** Longer than from any bid to its taking. */
const OUTBID_MS = 300;
/** The former holder may be slow to notice that it is cut off. */
const SUCCESSOR_MS = 30_000;
/** To yield to a host that does not advertise. Two such nodes differ, so that only one yields. */
const ANSWERS_TO_YIELD = { lowerMac: 3, higherMac: 8 };
const QUESTIONS_TO_DISMISS = 3;
const ANNOUNCEMENT_DELAYS_MS = [0, 200, 1000];
const PATROLS_PER_ANNOUNCEMENT = 5;

/** Another host that has the address. */
export interface Claimant {
  mac: string;
  /** Its last, if it is one of our nodes. */
  advert?: Advert;
  advertisedAt: number;
  answeredAt: number;
  /** Since when it has been known without advertising. */
  silentSince: number;
  /** To our questions, since then. */
  answers: number;
  /** That this node holds the address too. */
  isTold?: boolean;
}

export interface Moves {
  ask(address: string, mac?: string): void;
  /** A step or more before taking, so that of two nodes that find it free at once, one waits. */
  bid(address: string): void;
  announce(address: string): void;
  /** An announcement that one host hears, and that changes no client's cache. */
  tell(address: string, mac: string): void;
  /** False if the kernel refuses. `from` is the node that had it. */
  take(address: string, from?: Advert): boolean;
  release(address: string, why: string): void;
}

export interface Moment extends Pace {
  readonly now: number;
  readonly ownMac: string;
  /** More frames came than were read, so an answer may have been missed. */
  readonly isFlooded: boolean;
  readonly isCutOff: boolean;
}

export class Candidacy {
  fitness: Fitness = "none";
  other?: Claimant;
  /** What this node last advertised. */
  rank?: Rank;
  #isHeld: boolean;
  #unanswered = 0;
  #askedAt = -Infinity;
  #freed?: { readonly at: number; readonly by?: Advert };
  #outclassed?: { readonly since: number; hasBid?: boolean };
  #outbidUntil = -Infinity;
  #succeeded?: { readonly at: number; readonly mac: string };
  #announceAt: number[] = [];
  #patrols = 0;

  /** `isHeld` where the last run has left the address in the kernel. */
  constructor(readonly address: string, private readonly moves: Moves, isHeld = false) {
    this.#isHeld = isHeld;
  }

  get isHeld(): boolean {
    return this.#isHeld;
  }

  /** It is about to be taken, unless somebody answers. */
  get isInquiring(): boolean {
    return !this.#isHeld && this.fitness !== "none" && this.#unanswered > 0;
  }

  isSuccessor(now: number): boolean {
    return this.#succeeded !== undefined && now - this.#succeeded.at < SUCCESSOR_MS;
  }

  hearAdvert(advert: Advert, now: number): void {
    const { other } = this;
    const isKnown = other?.mac === advert.mac;
    if (advert.priority === RESIGNED) {
      if (isKnown) this.#dismissOther(now);
      return;
    }
    const rival = isKnown ? undefined : this.#currentAdvert(now);
    if (rival && outranks(rival, advert)) return;
    const answeredAt = isKnown ? other.answeredAt : -Infinity;
    const { mac } = advert;
    this.other = { mac, advert, advertisedAt: now, answeredAt, silentSince: now, answers: 0 };
    this.#unanswered = 0;
  }

  hearHigherBid(now: number): void {
    this.#outbidUntil = now + OUTBID_MS;
  }

  /** A host says that it has the address. */
  hearClaim(mac: string, now: number): void {
    if (this.other?.mac !== mac && this.#currentAdvert(now)) return;
    // Advertisements are read first, so this may be older than its sender's resignation.
    if (this.#freed?.at === now && this.#freed.by?.mac === mac) return;
    if (!this.other || this.other.mac !== mac && this.other.advert) {
      this.other = { mac, advertisedAt: -Infinity, answeredAt: now, silentSince: now, answers: 0 };
    } else if (this.#unanswered) this.other.answers++;
    [this.other.mac, this.other.answeredAt, this.#unanswered] = [mac, now, 0];
  }

  step(moment: Moment): void {
    if (this.#isHeld) this.#hold(moment);
    else this.#standBy(moment);
    if (!this.#isHeld || !(this.#announceAt[0] <= moment.now)) return;
    // A repeat could be the first that clients hear of a returning node, which is about to yield.
    if (moment.isCutOff && this.#announceAt.length < ANNOUNCEMENT_DELAYS_MS.length) return;
    this.#announceAt.shift();
    this.moves.announce(this.address);
  }

  letGo(why: string, now: number): void {
    if (!this.#isHeld) return;
    [this.#isHeld, this.#unanswered, this.#freed] = [false, 0, { at: now }];
    this.rank = this.#succeeded = undefined;
    this.moves.release(this.address, why);
  }

  /** It then asks as a newcomer would, so any other node that can take the address is quicker. */
  handOver(now: number): void {
    if (!this.#isHeld) return;
    this.letGo("it is being handed over", now);
    [this.#freed, this.#askedAt] = [undefined, now];
  }

  #standBy(moment: Moment): void {
    const { now, watchMs, patrolMs } = moment;
    const { other } = this;
    if (other && !hasPassed(OVERDUE_MS, other.advertisedAt, now)) return this.#preempt(now);
    this.#outclassed = undefined;

    const isNode = other && now - other.advertisedAt < FORGOTTEN_MS;
    const isFreed = !other && this.#freed && now - this.#freed.at < FREED_MS;
    const { questions, gapMs } = INQUIRIES[isNode ? "silent" : isFreed ? "freed" : "unknown"];
    const isAnswering = other && !this.#unanswered;
    const waitMs = isAnswering ? isNode ? watchMs : patrolMs : gapMs;
    if (!hasPassed(waitMs, this.#askedAt, now)) return;
    if (!other && this.fitness === "none" && this.#askedAt > -Infinity) {
      this.#unanswered = 0;
    } else if (this.#unanswered < questions || moment.isFlooded || now < this.#outbidUntil) {
      this.#ask(now, isAnswering ? other.mac : undefined);
      if (this.#unanswered === questions && this.fitness !== "none") this.moves.bid(this.address);
    } else if (!other || hasPassed(DOWN_MS, Math.max(other.advertisedAt, other.answeredAt), now)) {
      this.#succeeded = isNode ? { at: now, mac: other.mac } : undefined;
      const from = isNode ? other.advert : isFreed ? this.#freed?.by : undefined;
      [this.other, this.#freed] = [undefined, from && { at: now, by: from }];
      if (this.fitness !== "none") this.#take(now, from);
    }
  }

  /** The one case in which an address is taken from a living holder: that one cannot serve it. */
  #preempt(now: number): void {
    const advert = this.other!.advert!;
    const isBetter = this.fitness === "sound" && isLastResort(advert);
    const outclassed = this.#outclassed = isBetter ? this.#outclassed ?? { since: now } : undefined;
    if (!outclassed || !hasPassed(PREEMPT_MS, outclassed.since, now)) return;
    if (!outclassed.hasBid) this.moves.bid(this.address);
    else if (now >= this.#outbidUntil) this.#take(now, advert);
    outclassed.hasBid = true;
  }

  #hold({ now, ownMac, patrolMs }: Moment): void {
    const { other, rank } = this;
    if (this.fitness === "none") return this.letGo("this node has no usable endpoint", now);
    if (!other) {
      if (!hasPassed(patrolMs, this.#askedAt, now)) return;
      // For the neighbours that missed the first ones.
      if (++this.#patrols % PATROLS_PER_ANNOUNCEMENT === 0) this.#announceAt[0] ??= now;
      return this.#ask(now);
    }

    const advert = this.#currentAdvert(now);
    if (advert && !(rank && outranks(advert, rank))) return;
    // An advertisement alone could be a stray copy, and nobody would be left to answer.
    if (advert && now - other.answeredAt < DOWN_MS) {
      return this.letGo(`${advert.node ?? advert.source} holds it too, and ranks higher`, now);
    }
    // If it is a node, both then count from now. Else the two might yield in the same moment.
    if (!other.advert && !other.isTold) {
      other.isTold = true;
      this.moves.tell(this.address, other.mac);
    }
    if (
      !advert && other.answers >= ANSWERS_TO_YIELD[ownMac < other.mac ? "lowerMac" : "higherMac"]
    ) {
      return this.letGo(`${other.mac} answers for it too`, now);
    }
    if (!hasPassed(ADVERT_MS, this.#askedAt, now)) return;
    if (this.#unanswered < QUESTIONS_TO_DISMISS) this.#ask(now);
    else this.#dismissOther(now);
  }

  #dismissOther(now: number): void {
    this.#freed = { at: now, by: this.other?.advert };
    if (this.other?.mac === this.#succeeded?.mac) this.#succeeded = undefined;
    [this.other, this.#unanswered] = [undefined, 0];
    // PeerNodes may have its hardware address.
    if (this.#isHeld) this.#startAnnouncing(now);
  }

  #take(now: number, from?: Advert): void {
    [this.#unanswered, this.#outclassed, this.#askedAt] = [0, undefined, now];
    this.#isHeld = this.moves.take(this.address, from);
    if (this.#isHeld) this.#startAnnouncing(now);
    else this.#freed = undefined;
  }

  #startAnnouncing(now: number): void {
    this.#announceAt = ANNOUNCEMENT_DELAYS_MS.map((ms) => now + ms);
  }

  #ask(now: number, mac?: string): void {
    // A holder's patrols are no part of a later contest.
    this.#unanswered = this.#isHeld && !this.other ? 1 : this.#unanswered + 1;
    this.#askedAt = now;
    this.moves.ask(this.address, mac);
  }

  #currentAdvert(now: number): Advert | undefined {
    return this.other && now - this.other.advertisedAt < DOWN_MS ? this.other.advert : undefined;
  }
}
