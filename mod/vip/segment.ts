import { distinct, type Family, familyOf, inFamily, LOOPBACK } from "../../rules/model/mod.ts";
import { encodeAnswer, encodeGratuitous, parseSolicitation } from "../../rules/packet/neighbour.ts";
import {
  ADVERT_MS,
  BUSY_STEP_MS,
  Election,
  encodeAdvert,
  type Inheritance,
  type LocalNode,
  type Merit,
  RESIGNED,
  type Takeover,
  VRRP_GROUPS,
} from "../../rules/vip/mod.ts";
import { answeredVips, type VipLink, type VipTraffic } from "../../rules/vip/tables/mod.ts";
import type { Dataplane } from "../dataplane/dataplane.ts";
import { listNeighbours } from "../linux/net/neighbours.ts";
import { joinGroup, PacketSocket } from "../linux/sockets/packet.ts";
import { log } from "../log/mod.ts";
import type { HostNetwork } from "./host_network.ts";
import { LEASE_SECONDS, VipTables } from "./tables.ts";

const RENEWAL_MS = 3000;
/** The most frames to read from each socket in one step, besides the answers to our own probes. */
const FRAMES_PER_STEP = 256;

export interface SegmentOwner {
  readonly node: string;
  readonly dataplane: Dataplane;
  network(): HostNetwork;
  isNodeAddress(address: string): boolean;
  /** Called when the active node of any VIP may have changed. */
  activeNodeChanged(): void;
  took(address: string, takeover: Takeover): void;
  malformedFrame(): void;
}

/** One LAN segment: an interface with its election, its sockets and its tables in the kernel. */
export class Segment implements LocalNode {
  readonly node: string;
  readonly election: Election;
  readonly tables: VipTables;
  readonly #open: DisposableStack;
  /** VRRP has a socket of its own, so that a flood of it cannot displace ARP and NDP answers. */
  readonly #adverts: PacketSocket;
  readonly #claims: PacketSocket;
  /** Opened only if the kernel refuses to answer for the VIPs. */
  #solicitations?: PacketSocket;
  readonly #joined = new Set<Family>();
  /** The frames that wait for the tables. */
  readonly #waiting: Uint8Array[] = [];
  #renewals: readonly Uint8Array[] = [];
  #renewedAt = performance.now();
  /** The version of the succession that the tables have, or undefined if they are out of date. */
  #versionInTables?: number;

  constructor(
    public link: VipLink,
    routerIds: readonly [number, number],
    private readonly owner: SegmentOwner,
  ) {
    using opening = new DisposableStack();
    this.#adverts = opening.use(new PacketSocket(link.index, "adverts"));
    this.#claims = opening.use(new PacketSocket(link.index, "neighbours"));
    this.#open = opening.move();
    this.node = owner.node;
    this.tables = new VipTables(owner.dataplane);
    this.election = new Election(this, routerIds);
  }

  get mac(): string {
    return this.link.mac;
  }

  /** False if the agent has to answer ARP and NDP itself. */
  get outlastsAgent(): boolean {
    return !this.tables.refused.has("responder");
  }

  listenIn(family: Family): void {
    if (!this.#joined.has(family)) this.#open.use(joinGroup(this.link.index, VRRP_GROUPS[family]));
    this.#joined.add(family);
  }

  join(address: string, merit: Merit, inherited?: Inheritance): void {
    if (inherited?.isActive) {
      log.info("Keeping a VIP from the last run", { address, interface: this.link.name });
    }
    this.election.join(address, merit, inherited);
  }

  leave(isLeaving: (address: string) => boolean, why: string): void {
    this.election.leave(
      [...this.election.machines.keys()].filter(isLeaving),
      why,
      performance.now(),
    );
  }

  /** Call after each new snapshot of the host's network, and after VIPs have joined or left. */
  refresh(link: VipLink): void {
    const hasNewMac = link.mac !== this.mac;
    [this.link, this.#versionInTables] = [link, undefined];
    this.election.networkChanged();
    if (!hasNewMac) return;
    log.info("Announcing the VIPs again, since the MAC address has changed", {
      interface: link.name,
    });
    this.election.announceAgain(performance.now());
    // Replies from other nodes' pods come to the node's own address, which the kernel does not announce.
    for (const address of this.owner.network().addressesOn(link.index)) {
      this.send(encodeGratuitous({ mac: link.mac, address: this.sourceFor(address) }, address));
    }
  }

  /** Returns when the next step is due. */
  step(now: number): number {
    if (now - this.#renewedAt >= RENEWAL_MS) this.#renewLease(now);
    const receive = (frame: Uint8Array, ageMs = 0): void => {
      if (!this.election.receive(frame, now, now - ageMs)) this.owner.malformedFrame();
    };
    const hasAllAdverts = this.#adverts.drain(
      FRAMES_PER_STEP,
      (frame) => receive(frame, this.#adverts.ageOfLast()),
    );
    const hasAllClaims = this.#claims.drain(
      FRAMES_PER_STEP + 2 * this.election.machines.size,
      receive,
    );
    const dueAt = this.election.step(now, !hasAllClaims);
    this.flush();
    if (!this.outlastsAgent) this.#answerSolicitations();
    return hasAllAdverts && this.outlastsAgent ? dueAt : Math.min(dueAt, now + BUSY_STEP_MS);
  }

  /** Writes what the election has decided to the kernel, and then sends the frames that waited. */
  flush(): void {
    const { version } = this.election.succession;
    if (this.#versionInTables !== version) {
      if (this.#versionInTables !== undefined) this.owner.activeNodeChanged();
      this.#versionInTables = version;
      this.#writeTables();
    }
    if (!this.#waiting.length) return;
    const frames = this.#waiting.splice(0);
    this.tables.settled.then(() => frames.forEach((each) => this.send(each)));
  }

  /** Closes the sockets. The kernel goes on answering for the VIPs that have not been released. */
  async close(): Promise<void> {
    this.flush();
    await this.tables.settled;
    this.#open.dispose();
  }

  take(address: string, takeover: Takeover): void {
    this.#versionInTables = undefined;
    this.owner.took(address, takeover);
  }

  release(address: string, why: string): void {
    this.#versionInTables = undefined;
    log.info(`Released a VIP: ${why}`, { address, interface: this.link.name });
  }

  isOwnMac(mac: string): boolean {
    return this.owner.network().macs.has(mac);
  }

  sourceFor(address: string): string {
    return this.owner.network().sourceFor(this.link.index, address) ??
      (familyOf(address) === "ip" ? "0.0.0.0" : "::");
  }

  /** The router comes first. The routes name it even while the neighbour table is empty. */
  neighbours(): ReturnType<LocalNode["neighbours"]> {
    const { index } = this.link;
    const router = this.owner.network().routers.entries().find(([, each]) => each === index)?.[0];
    const known = listNeighbours(index);
    const others = known.filter(({ address }) => address !== router);
    if (!router) return others;
    return [known.find(({ address }) => address === router) ?? { address: router }, ...others];
  }

  nodeAt(mac: string, vip: string): string | undefined {
    const addresses = listNeighbours(this.link.index).filter((each) => each.mac === mac)
      .map(({ address }) => address).filter((each) => !this.election.machines.has(each));
    return addresses.some(this.owner.isNodeAddress)
      ? inFamily(familyOf(vip), addresses)[0]
      : undefined;
  }

  send(frame: Uint8Array): void {
    if (!this.#open.disposed) this.#claims.send(frame);
  }

  sendWhenReady(frame: Uint8Array): void {
    this.#waiting.push(frame);
  }

  #writeTables(): void {
    const { link, election: { machines, succession } } = this;
    const active = [...machines.values()].filter(({ isActive }) => isActive).map(({ address }) =>
      address
    );
    const [moved, own] = [succession.moved(), this.owner.network().addressesOn(link.index)];
    const trafficIn = (family: Family): VipTraffic => ({
      active: inFamily(family, active),
      ownAddress: inFamily(family, own)[0],
      moved: moved.filter(([vip]) => familyOf(vip) === family),
    });
    this.tables.want({ link, traffic: { ip: trafficIn("ip"), ip6: trafficIn("ip6") } });
    this.#renewals = distinct(active.map(familyOf)).map((family) => renewalFrame(family, link.mac));
  }

  #renewLease(now: number): void {
    const mayHaveYielded = now - this.#renewedAt >= LEASE_SECONDS * 1000 && this.outlastsAgent;
    this.#renewedAt = now;
    for (const frame of this.#renewals) this.#claims.sendOnLoopback(frame);
    if (!mayHaveYielded) return;
    const answered = new Set(answeredVips(this.owner.dataplane, this.link.index));
    for (const [address, machine] of this.election.machines) {
      if (!answered.has(address)) {
        machine.release("it was yielded while the agent was stalled", now);
      }
    }
  }

  #answerSolicitations(): void {
    this.#solicitations ??= this.#open.use(new PacketSocket(this.link.index, "solicitations"));
    this.#solicitations.drain(FRAMES_PER_STEP + 2 * this.election.machines.size, (frame) => {
      const asked = parseSolicitation(frame);
      if (asked && this.election.machines.get(asked.target)?.isActive) {
        this.send(encodeAnswer(this.mac, asked));
      }
    });
  }
}

/** Any VRRP packet on `lo` renews the lease. This one is for another MAC address, so IP ignores it. */
function renewalFrame(family: Family, mac: string): Uint8Array {
  const source = LOOPBACK[family];
  const advert = {
    mac,
    source,
    routerId: 0,
    priority: RESIGNED,
    intervalMs: ADVERT_MS,
    addresses: [],
  };
  return encodeAdvert(advert, { mac, address: source });
}
