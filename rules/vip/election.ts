/** The elections on one link: frames in, and frames and moves out. */
import { familyOf } from "../model/mod.ts";
import {
  encodeGratuitous,
  encodeSolicitation,
  parseClaim,
  type Station,
} from "../packet/neighbour.ts";
import type { Fitness } from "./fitness.ts";
import { Witness } from "./isolation.ts";
import {
  BIDS,
  HIGHEST_PRIORITY,
  isBid,
  outranks,
  priorityOf,
  type Rank,
  type Standing,
} from "./priority.ts";
import { RouterIds } from "./router_ids.ts";
import { Candidacy, type Moves } from "./state_machine.ts";
import { ADVERT_MS, hasPassed, paceFor } from "./timing.ts";
import { ADDRESSES_PER_ADVERT, encodeAdvert, parseAdvert, RESIGNED } from "./vrrp.ts";

const WITNESSES = 3;

/** What an advertisement says of one address. */
interface Entry extends Rank {
  readonly address: string;
}

/** The node, as an election sees it. */
export interface Voter extends Pick<Moves, "take" | "release"> {
  readonly node: string;
  readonly mac: string;
  /** Another interface of the node may be on this link too, and answer for its addresses. */
  isOwnMac(mac: string): boolean;
  /** The node's own address from which to speak of this one. */
  sourceFor(address: string): string;
  /** Hosts that should answer if the link works, the likeliest first. */
  neighbours(): { readonly address: string; readonly mac?: string }[];
  send(frame: Uint8Array): void;
}

export class Election {
  readonly candidacies = new Map<string, Candidacy>();
  readonly #witness = new Witness();
  readonly #routerIds: RouterIds;
  readonly #moves: Moves;
  #released: string[] = [];
  #bids: Entry[] = [];
  /** Sent after the advertisement, so that other nodes know whose they are. */
  #announcements: string[] = [];
  #advertisedAt = -Infinity;
  /** The last round's frames by what they say, since most rounds say the same. */
  #frames = new Map<string, Uint8Array>();

  constructor(private readonly voter: Voter, routerIds: readonly [number, number]) {
    this.#routerIds = new RouterIds(routerIds, voter.mac);
    this.#moves = {
      ask: (address, mac) => voter.send(encodeSolicitation(this.#station(address), address, mac)),
      bid: (address) => this.#bids.push(this.#bidFor(address)),
      announce: (address) => this.#announcements.push(address),
      tell: (address, mac) => voter.send(encodeGratuitous(this.#station(address), address, mac)),
      take: (address, from) => {
        this.#advertisedAt = -Infinity;
        return voter.take(address, from);
      },
      release: (address, why) => {
        voter.release(address, why);
        this.#released.push(address);
      },
    };
  }

  /** `isHeld` counts only for a new address. */
  stand(address: string, fitness: Fitness, isHeld = false): void {
    const candidacy = this.candidacies.get(address) ?? new Candidacy(address, this.#moves, isHeld);
    candidacy.fitness = fitness;
    this.candidacies.set(address, candidacy);
  }

  withdraw(addresses: readonly string[], why: string, now: number): void {
    for (const address of addresses) {
      this.candidacies.get(address)?.letGo(why, now);
      this.candidacies.delete(address);
    }
    this.#resign();
  }

  handOver(now: number): void {
    for (const each of this.candidacies.values()) each.handOver(now);
    this.#resign();
  }

  /** False for a frame that is malformed. */
  hear(frame: Uint8Array, now: number): boolean {
    const claim = parseClaim(frame);
    const advert = claim ? undefined : parseAdvert(frame);
    const mac = (claim ?? advert)?.mac;
    if (!mac || this.voter.isOwnMac(mac)) return mac !== undefined;
    this.#witness.heard(now);
    if (claim) this.candidacies.get(claim.address)?.hearClaim(mac, now);
    if (!advert) return true;
    this.#routerIds.heard(advert.routerId);
    // Another program that has one of our addresses is no peer, but a host in the way.
    if (advert.priority > HIGHEST_PRIORITY || advert.intervalMs > ADVERT_MS) return true;
    for (const address of advert.addresses) {
      const candidacy = this.candidacies.get(address);
      if (!candidacy) continue;
      if (!isBid(advert)) candidacy.hearAdvert(advert, now);
      else if (outranks(advert, this.#bidFor(address))) candidacy.hearHigherBid(now);
    }
    return true;
  }

  step(now: number, isFlooded = false): void {
    const [isCutOff, ownMac] = [this.#witness.isCutOff(now), this.voter.mac];
    const moment = { now, isFlooded, isCutOff, ownMac, ...paceFor(this.candidacies.size) };
    const all = [...this.candidacies.values()];
    for (const each of all) each.step(moment);
    const held = all.filter(({ isHeld }) => isHeld);
    const need = all.some((each) => each.isInquiring) ? "urgent" : held.length ? "steady" : "none";
    if (this.#witness.step(now, need)) this.#askWitnesses();

    this.#resign();
    if (this.#bids.length) this.#send(this.#bids.splice(0));
    if (held.length && hasPassed(ADVERT_MS, this.#advertisedAt, now)) this.#advertise(held, now);
    for (const address of this.#announcements.splice(0)) {
      this.voter.send(encodeGratuitous(this.#station(address), address));
    }
  }

  #askWitnesses(): void {
    const hosts = this.voter.neighbours().filter(({ address }) => !this.candidacies.has(address));
    for (const { address, mac } of hosts.slice(0, WITNESSES)) this.#moves.ask(address, mac);
  }

  #advertise(held: readonly Candidacy[], now: number): void {
    const standingOf = (each: Candidacy): Standing =>
      this.#witness.isCutOff(now) ? "cut off" : each.isSuccessor(now) ? "successor" : "settled";
    for (const each of held) {
      const priority = priorityOf(each.fitness, standingOf(each));
      each.rank = { priority, source: this.voter.sourceFor(each.address) };
    }
    this.#advertisedAt = now;
    this.#send(held.map(({ address, rank }) => ({ address, ...rank! })));
  }

  #resign(): void {
    if (!this.#released.length) return;
    const { voter } = this;
    this.#send(
      this.#released.splice(0)
        .map((address) => ({ address, priority: RESIGNED, source: voter.sourceFor(address) })),
    );
  }

  #bidFor(address: string): Entry {
    const priority = BIDS[this.candidacies.get(address)!.fitness];
    return { address, priority, source: this.voter.sourceFor(address) };
  }

  /** Addresses of one rank travel together, so that a hundred cost the LAN little more than one. */
  #send(entries: readonly Entry[]): void {
    const { node, mac } = this.voter;
    const frames = new Map<string, Uint8Array>();
    for (
      const group of Map.groupBy(entries, (each) => `${each.priority} ${each.source}`).values()
    ) {
      const [{ priority, source }] = group;
      for (let at = 0; at < group.length; at += ADDRESSES_PER_ADVERT) {
        const addresses = group.slice(at, at + ADDRESSES_PER_ADVERT).map(({ address }) => address);
        if (familyOf(source) === "ip6") addresses.unshift(source);
        const routerId = this.#routerIds.at(frames.size);
        const advert = { mac, source, node, routerId, priority, intervalMs: ADVERT_MS, addresses };
        const key = `${routerId} ${priority} ${source} ${addresses}`;
        frames.set(key, this.#frames.get(key) ?? encodeAdvert(advert));
      }
    }
    this.#frames = frames;
    for (const frame of frames.values()) this.voter.send(frame);
  }

  #station(address: string): Station {
    return { mac: this.voter.mac, address: this.voter.sourceFor(address) };
  }
}
