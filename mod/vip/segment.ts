import { type Family, familyOf } from "../../rules/model/mod.ts";
import { type Advert, Election, type LocalNode, VRRP_GROUPS } from "../../rules/vip/mod.ts";
import type { Fitness } from "../../rules/vip/priority.ts";
import type { Link } from "../linux/net/links.ts";
import { listNeighbours } from "../linux/net/neighbours.ts";
import { addVip, removeVip, renewVips, type Vip } from "../linux/net/vip_addresses.ts";
import { joinGroup, PacketSocket } from "../linux/sockets/packet.ts";
import { describeError, log } from "../log/mod.ts";
import type { HostNetwork } from "./host_network.ts";

/** A VIP's `valid_lft`. The kernel removes it within this time if the agent crashes or hangs. */
const LIFETIME_SECONDS = 10;
const RENEWAL_MS = 3000;
/** The most frames to read from each socket in one step, besides the answers to our own probes. */
const FRAMES_PER_STEP = 256;

/** What the rest of the agent learns from an election. */
export interface ElectionListener {
  /** `node` is the name of the node that was active before, or else its address. */
  tookOver(node: string, isSilent: boolean): void;
  malformedFrame(): void;
}

export interface SegmentOptions {
  readonly node: string;
  readonly routerIds: readonly [number, number];
  readonly listener: ElectionListener;
  network(): HostNetwork;
}

/** One LAN segment: an interface with its election, its sockets and its VIPs in the kernel. */
export class Segment implements LocalNode {
  readonly node: string;
  readonly mac: string;
  readonly election: Election;
  /** The kernel's error for each VIP that it refused to add. */
  readonly refusals = new Map<string, string>();
  readonly #open: DisposableStack;
  /** VRRP has a socket of its own, so that a flood of it cannot displace ARP and NDP answers. */
  readonly #adverts: PacketSocket;
  readonly #claims: PacketSocket;
  readonly #joined = new Set<Family>();
  /** When the lifetime ends of each VIP that this segment has in the kernel. */
  readonly #expiries = new Map<string, number>();
  #renewedAt = -Infinity;

  constructor(readonly link: Link, private readonly options: SegmentOptions) {
    using opening = new DisposableStack();
    this.#adverts = opening.use(new PacketSocket(link.index, "adverts"));
    this.#claims = opening.use(new PacketSocket(link.index, "neighbours"));
    this.#open = opening.move();
    [this.node, this.mac] = [options.node, link.mac!];
    this.election = new Election(this, options.routerIds);
  }

  listenIn(family: Family): void {
    if (!this.#joined.has(family)) this.#open.use(joinGroup(this.link.index, VRRP_GROUPS[family]));
    this.#joined.add(family);
  }

  /** `isInherited` is true if the agent's last run left the VIP on this interface. */
  join(address: string, fitness: Fitness, isInherited: boolean): void {
    if (isInherited) {
      this.#expiries.set(address, -Infinity);
      this.#renewedAt = -Infinity;
      log.info("Keeping a VIP from the last run", { address, interface: this.link.name });
    }
    this.election.join(address, fitness, isInherited);
  }

  leave(isLeaving: (address: string) => boolean, why: string): void {
    const addresses = [...this.election.machines.keys()].filter(isLeaving);
    for (const address of addresses) this.refusals.delete(address);
    this.election.leave(addresses, why, performance.now());
  }

  step(now: number): void {
    const receive = (frame: Uint8Array): void => {
      if (!this.election.receive(frame, now)) this.options.listener.malformedFrame();
    };
    this.#adverts.drain(FRAMES_PER_STEP, receive);
    const isDrained = this.#claims.drain(
      FRAMES_PER_STEP + 2 * this.election.machines.size,
      receive,
    );
    this.election.step(now, !isDrained);
    if (now - this.#renewedAt >= RENEWAL_MS) this.renew();
  }

  /**
   * Puts back VIPs that have gone from the interface, since a network manager may remove addresses
   * that it does not know. Call it after each new snapshot of the host's network.
   */
  restoreVips(now: number): void {
    const { vips, listedFirst } = this.options.network();
    for (const [address, expiry] of this.#expiries) {
      // Move a VIP that is listed first to the end. The kernel masquerades to an interface's first
      // address, and a kubelet takes that one for the node's.
      if (listedFirst.has(address)) {
        removeVip(this.#vipOf(address));
        if (this.#add(address)) continue;
      } else if (vips.has(address)) continue;
      // Once the lifetime is nearly over, the VIP may have expired and moved to another node.
      if (now < expiry - 1000 && this.#add(address)) {
        log.warn("Another program removed a VIP, and it has been put back", { address });
        continue;
      }
      this.#expiries.delete(address);
      this.election.machines.get(address)?.release("it has gone from the interface", now);
    }
  }

  renew(seconds = LIFETIME_SECONDS): void {
    this.#renewedAt = performance.now();
    const addresses = [...this.#expiries.keys()];
    if (addresses.length) renewVips(addresses.map((each) => this.#vipOf(each)), seconds);
    for (const address of addresses) this.#expiries.set(address, this.#renewedAt + seconds * 1000);
  }

  /** Closes the sockets. The VIPs stay in the kernel until their lifetime ends. */
  close(): void {
    this.#open.dispose();
  }

  take(address: string, from?: Advert, isSilent = false): boolean {
    if (!this.#add(address)) return false;
    const node = from && (from.node ?? from.source);
    if (node) this.options.listener.tookOver(node, isSilent);
    const fields = { address, interface: this.link.name, from: node };
    log.info(from ? "Took over a VIP" : "Took a VIP", fields);
    return true;
  }

  release(address: string, why: string): void {
    if (this.#expiries.delete(address)) removeVip(this.#vipOf(address));
    log.info(`Released a VIP: ${why}`, { address, interface: this.link.name });
  }

  isOwnMac(mac: string): boolean {
    return this.options.network().macs.has(mac);
  }

  sourceFor(address: string): string {
    const unspecified = familyOf(address) === "ip" ? "0.0.0.0" : "::";
    return this.options.network().sourceFor(this.link.index, address) ?? unspecified;
  }

  /** The router comes first. The routes name it even while the neighbour table is empty. */
  neighbours(): ReturnType<LocalNode["neighbours"]> {
    const { index } = this.link;
    const router = this.options.network().routers.entries().find(([, each]) => each === index)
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
      addVip(this.#vipOf(address), LIFETIME_SECONDS);
    } catch (error) {
      this.refusals.set(address, describeError(error));
      return false;
    }
    this.refusals.delete(address);
    this.#expiries.set(address, performance.now() + LIFETIME_SECONDS * 1000);
    return true;
  }

  #vipOf(address: string): Vip {
    return { address, index: this.link.index };
  }
}
