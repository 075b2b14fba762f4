/**
 * The VRRP election on one link, for all of its VIPs. It passes received frames to each VIP's state
 * machine, and packs what those send into as few advertisements as it can.
 */
import { familyOf } from "../model/mod.ts";
import { hashWords } from "../nft/hash.ts";
import {
  encodeGratuitous,
  encodeSolicitation,
  parseClaim,
  type Station,
} from "../packet/neighbour.ts";
import { IsolationCheck } from "./isolation.ts";
import {
  BIDS,
  type Fitness,
  HIGHEST_PRIORITY,
  isBid,
  outranks,
  priorityOf,
  type Rank,
  type Standing,
} from "./priority.ts";
import { type Actions, VipStateMachine } from "./state_machine.ts";
import { ADVERT_MS, hasPassed, probeIntervalsFor } from "./timing.ts";
import { ADDRESSES_PER_ADVERT, encodeAdvert, parseAdvert, RESIGNED } from "./vrrp.ts";

/** How many neighbours the isolation check probes at a time. */
const NEIGHBOURS_TO_PROBE = 3;

/** What an advertisement says about one VIP. */
interface Entry extends Rank {
  readonly address: string;
}

/** What an election needs of the node and its interface. */
export interface LocalNode extends Pick<Actions, "take" | "release"> {
  readonly node: string;
  readonly mac: string;
  /** Another of the node's interfaces may be on this link too, and answer ARP for its VIPs. */
  isOwnMac(mac: string): boolean;
  /** The node's own address to use as the source of frames about this VIP. */
  sourceFor(address: string): string;
  /** Hosts that should answer a probe if the link works, the likeliest first. */
  neighbours(): { readonly address: string; readonly mac?: string }[];
  send(frame: Uint8Array): void;
}

export class Election {
  readonly machines = new Map<string, VipStateMachine>();
  readonly #isolation = new IsolationCheck();
  readonly #routerIds: RouterIds;
  readonly #actions: Actions;
  #released: string[] = [];
  #bids: Entry[] = [];
  /**
   * The VIPs to announce. The advertisement goes first, so that other nodes know the sender as a
   * node and not as a conflicting device.
   */
  #announcements: string[] = [];
  #advertisedAt = -Infinity;
  /** The frames last sent, by their content. Most rounds repeat them, and need no encoding. */
  #frames = new Map<string, Uint8Array>();

  constructor(private readonly local: LocalNode, routerIds: readonly [number, number]) {
    this.#routerIds = new RouterIds(routerIds, local.mac);
    this.#actions = {
      probe: (address, mac) => local.send(encodeSolicitation(this.#station(address), address, mac)),
      bid: (address) => this.#bids.push(this.#bidFor(address)),
      announce: (address) => this.#announcements.push(address),
      defend: (address, mac) => local.send(encodeGratuitous(this.#station(address), address, mac)),
      take: (address, from, isSilent) => {
        this.#advertisedAt = -Infinity;
        return local.take(address, from, isSilent);
      },
      release: (address, why) => {
        local.release(address, why);
        this.#released.push(address);
      },
    };
  }

  /** Adds a VIP to the election, or updates its fitness. `isActive` applies only to a new VIP. */
  join(address: string, fitness: Fitness, isActive = false): void {
    const machine = this.machines.get(address) ??
      new VipStateMachine(address, this.#actions, isActive);
    machine.fitness = fitness;
    this.machines.set(address, machine);
  }

  leave(addresses: readonly string[], why: string, now: number): void {
    for (const address of addresses) {
      this.machines.get(address)?.release(why, now);
      this.machines.delete(address);
    }
    this.#resign();
  }

  handOver(now: number): void {
    for (const each of this.machines.values()) each.handOver(now);
    this.#resign();
  }

  /** Returns false if the frame is malformed. */
  receive(frame: Uint8Array, now: number): boolean {
    const claim = parseClaim(frame);
    const advert = claim ? undefined : parseAdvert(frame);
    const mac = (claim ?? advert)?.mac;
    if (!mac || this.local.isOwnMac(mac)) return mac !== undefined;
    this.#isolation.received(now);
    if (claim) this.machines.get(claim.address)?.receiveClaim(mac, now);
    if (!advert) return true;
    this.#routerIds.markInUse(advert.routerId);
    // Our nodes never advertise so high or so slowly. This is another VRRP router, and if it has
    // one of our VIPs, the probes find it as they would any conflicting host.
    if (advert.priority > HIGHEST_PRIORITY || advert.intervalMs > ADVERT_MS) return true;
    for (const address of advert.addresses) {
      const machine = this.machines.get(address);
      if (!machine) continue;
      if (!isBid(advert)) machine.receiveAdvert(advert, now);
      else if (outranks(advert, this.#bidFor(address))) machine.receiveHigherBid(now);
    }
    return true;
  }

  step(now: number, isFlooded = false): void {
    const [isIsolated, ownMac] = [this.#isolation.isIsolated(now), this.local.mac];
    const input = { now, isFlooded, isIsolated, ownMac, ...probeIntervalsFor(this.machines.size) };
    const all = [...this.machines.values()];
    for (const each of all) each.step(input);
    const active = all.filter(({ isActive }) => isActive);
    const need = all.some((each) => each.isProbing) ? "urgent" : active.length ? "steady" : "none";
    if (this.#isolation.step(now, need)) this.#probeNeighbours();

    this.#resign();
    if (this.#bids.length) this.#send(this.#bids.splice(0));
    if (active.length && hasPassed(ADVERT_MS, this.#advertisedAt, now)) {
      this.#advertise(active, now);
    }
    for (const address of this.#announcements.splice(0)) {
      this.local.send(encodeGratuitous(this.#station(address), address));
    }
  }

  #probeNeighbours(): void {
    const hosts = this.local.neighbours().filter(({ address }) => !this.machines.has(address));
    for (const { address, mac } of hosts.slice(0, NEIGHBOURS_TO_PROBE)) {
      this.#actions.probe(address, mac);
    }
  }

  #advertise(active: readonly VipStateMachine[], now: number): void {
    const isIsolated = this.#isolation.isIsolated(now);
    const standingOf = (each: VipStateMachine): Standing =>
      isIsolated ? "isolated" : each.isSuccessor(now) ? "successor" : "settled";
    for (const each of active) {
      const priority = priorityOf(each.fitness, standingOf(each));
      each.rank = { priority, source: this.local.sourceFor(each.address) };
    }
    this.#advertisedAt = now;
    this.#send(active.map(({ address, rank }) => ({ address, ...rank! })));
  }

  #resign(): void {
    if (!this.#released.length) return;
    const { local } = this;
    this.#send(
      this.#released.splice(0)
        .map((address) => ({ address, priority: RESIGNED, source: local.sourceFor(address) })),
    );
  }

  #bidFor(address: string): Entry {
    const priority = BIDS[this.machines.get(address)!.fitness];
    return { address, priority, source: this.local.sourceFor(address) };
  }

  /** VIPs of one priority share an advertisement, so that a hundred cost little more than one. */
  #send(entries: readonly Entry[]): void {
    const { node, mac } = this.local;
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
    for (const frame of frames.values()) this.local.send(frame);
  }

  #station(address: string): Station {
    return { mac: this.local.mac, address: this.local.sourceFor(address) };
  }
}

/**
 * Chooses virtual router IDs (VRIDs). Our nodes match advertisements by the VIPs in them, so an ID
 * only has to be one that no other host on the link uses. A node stops using an ID as soon as it
 * receives an advertisement with it.
 */
class RouterIds {
  /** In order of preference. Each node has its own order, so two that clash choose differently. */
  readonly #ids: number[];

  constructor([first, last]: readonly [number, number], mac: string) {
    const place = (id: number): number => hashWords(`${mac} ${id}`)[0];
    this.#ids = Array.from({ length: last - first + 1 }, (_, i) => first + i)
      .sort((a, b) => place(a) - place(b));
  }

  /** The ID for the nth advertisement of a round. */
  at(n: number): number {
    return this.#ids[n % this.#ids.length];
  }

  /** Moves the ID to the end. If all are in use, the one seen longest ago is therefore chosen. */
  markInUse(id: number): void {
    const at = this.#ids.indexOf(id);
    if (at >= 0) this.#ids.push(...this.#ids.splice(at, 1));
  }
}
