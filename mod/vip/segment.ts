import { type Family, familyOf } from "../../rules/model/mod.ts";
import type { Fitness } from "../../rules/vip/fitness.ts";
import { type Advert, Election, type Voter, VRRP_GROUPS } from "../../rules/vip/mod.ts";
import type { Link } from "../linux/net/links.ts";
import { listNeighbours } from "../linux/net/neighbours.ts";
import { addVip, removeVip, renewVips, type Vip } from "../linux/net/vip_addresses.ts";
import { joinGroup, PacketSocket } from "../linux/sockets/packet.ts";
import { describeError, log } from "../log/mod.ts";
import type { Series } from "../metrics/registry.ts";
import type { Surroundings } from "./host_network.ts";

/** So long an address outlasts an agent that has crashed or hangs. */
const LEASE_SECONDS = 10;
const RENEWAL_MS = 3000;
/** Read from each socket in one step, besides the answers to our own questions. */
const FRAMES_PER_STEP = 256;

export type Counts = Readonly<Record<"takeovers" | "malformedFrames", Series>>;

export interface SegmentSetting {
  readonly node: string;
  readonly routerIds: readonly [number, number];
  readonly counts: Counts;
  surroundings(): Surroundings;
}

/** One interface's election, with its sockets and its addresses in the kernel. */
export class Segment implements Voter {
  readonly node: string;
  readonly mac: string;
  readonly election: Election;
  /** The kernel's reason, for each address that it would not take. */
  readonly refusals = new Map<string, string>();
  readonly #open: DisposableStack;
  /** Two, so that a flood of advertisements cannot drown the answers that decide. */
  readonly #adverts: PacketSocket;
  readonly #claims: PacketSocket;
  readonly #joined = new Set<Family>();
  /** When each of the addresses that we have put in the kernel runs out. */
  readonly #expiries = new Map<string, number>();
  #renewedAt = -Infinity;

  constructor(readonly link: Link, private readonly setting: SegmentSetting) {
    using opening = new DisposableStack();
    this.#adverts = opening.use(new PacketSocket(link.index, "adverts"));
    this.#claims = opening.use(new PacketSocket(link.index, "claims"));
    this.#open = opening.move();
    [this.node, this.mac] = [setting.node, link.mac!];
    this.election = new Election(this, setting.routerIds);
  }

  listenIn(family: Family): void {
    if (!this.#joined.has(family)) this.#open.use(joinGroup(this.link.index, VRRP_GROUPS[family]));
    this.#joined.add(family);
  }

  /** `isInherited` where the last run has left the address on this interface. */
  stand(address: string, fitness: Fitness, isInherited: boolean): void {
    if (isInherited) {
      this.#expiries.set(address, -Infinity);
      this.#renewedAt = -Infinity;
      log.info("Keeping an address from the last run", { address, interface: this.link.name });
    }
    this.election.stand(address, fitness, isInherited);
  }

  withdraw(isMeant: (address: string) => boolean, why: string): void {
    const addresses = [...this.election.candidacies.keys()].filter(isMeant);
    for (const address of addresses) this.refusals.delete(address);
    this.election.withdraw(addresses, why, performance.now());
  }

  step(now: number): void {
    const hear = (frame: Uint8Array): void => {
      if (!this.election.hear(frame, now)) this.setting.counts.malformedFrames.add(1);
    };
    this.#adverts.drain(FRAMES_PER_STEP, hear);
    const isDrained = this.#claims.drain(
      FRAMES_PER_STEP + 2 * this.election.candidacies.size,
      hear,
    );
    this.election.step(now, !isDrained);
    if (now - this.#renewedAt >= RENEWAL_MS) this.renew();
  }

  /** Call with new surroundings. A network manager may have removed what it does not know. */
  restoreLeases(now: number): void {
    const { leases, leading } = this.setting.surroundings();
    for (const [address, expiry] of this.#expiries) {
      // The kernel masquerades to an interface's first address, and a kubelet takes it for the node's.
      if (leading.has(address)) {
        removeVip(this.#leaseOf(address));
        if (this.#add(address)) continue;
      } else if (leases.has(address)) continue;
      // Past that time another node may have it.
      if (now < expiry - 1000 && this.#add(address)) {
        log.warn("Another program removed an announced address, and it is back", { address });
        continue;
      }
      this.#expiries.delete(address);
      this.election.candidacies.get(address)?.letGo("it has gone from the interface", now);
    }
  }

  renew(seconds = LEASE_SECONDS): void {
    this.#renewedAt = performance.now();
    const addresses = [...this.#expiries.keys()];
    if (addresses.length) renewVips(addresses.map((each) => this.#leaseOf(each)), seconds);
    for (const address of addresses) this.#expiries.set(address, this.#renewedAt + seconds * 1000);
  }

  /** Its addresses stay in the kernel. */
  close(): void {
    this.#open.dispose();
  }

  take(address: string, from?: Advert): boolean {
    if (!this.#add(address)) return false;
    if (from) this.setting.counts.takeovers.add(1);
    const fields = { address, interface: this.link.name, from: from && (from.node ?? from.source) };
    log.info(from ? "Took over an address" : "Took an address", fields);
    return true;
  }

  release(address: string, why: string): void {
    if (this.#expiries.delete(address)) removeVip(this.#leaseOf(address));
    log.info(`Gave up an address: ${why}`, { address, interface: this.link.name });
  }

  isOwnMac(mac: string): boolean {
    return this.setting.surroundings().macs.has(mac);
  }

  sourceFor(address: string): string {
    const unspecified = familyOf(address) === "ip" ? "0.0.0.0" : "::";
    return this.setting.surroundings().sourceFor(this.link.index, address) ?? unspecified;
  }

  /** A node that has had no traffic yet still knows of its router. */
  neighbours(): ReturnType<Voter["neighbours"]> {
    const { index } = this.link;
    const router = this.setting.surroundings().routers.entries().find(([, each]) => each === index)
      ?.[0];
    const known = listNeighbours(index);
    const others = known.filter(({ address }) => address !== router);
    if (!router) return others;
    return [known.find(({ address }) => address === router) ?? { address: router }, ...others];
  }

  send(frame: Uint8Array): void {
    this.#claims.send(frame);
  }

  #add(address: string): boolean {
    try {
      addVip(this.#leaseOf(address), LEASE_SECONDS);
    } catch (error) {
      this.refusals.set(address, describeError(error));
      return false;
    }
    this.refusals.delete(address);
    this.#expiries.set(address, performance.now() + LEASE_SECONDS * 1000);
    return true;
  }

  #leaseOf(address: string): Vip {
    return { address, index: this.link.index };
  }
}
