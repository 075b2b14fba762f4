/**
 * Finds the peers of a node that has no site label: the Nodes on its own subnets whose agent
 * answers at that Node's address, under that Node's name. Other sites may use the same addresses,
 * and the fleet's Nodes are too many to list, so names are gathered first and then checked singly.
 */
import {
  anyContains,
  type Delivery,
  distinct,
  isPodName,
  type Node,
  subnetsOf,
} from "../../../rules/model/mod.ts";
import { attempt, LazyRetry } from "../../async/mod.ts";
import type { AgentContext } from "../../feature/feature.ts";
import type { NodeFacts } from "../../feature/observer.ts";
import { listLinks } from "../../linux/net/links.ts";
import { listNeighbours } from "../../linux/net/neighbours.ts";
import { listGatewayRoutes } from "../../linux/net/routes.ts";
import { healthPortOf } from "../settings.ts";
import { isSourceConnected } from "../source_state.ts";
import { askForPods } from "./protocol.ts";

export const MAX_PEERS = 16;
/** In a cluster whose endpoints are on no more nodes than this, each of those is looked up. */
const SMALL_CLUSTER = 32;
/** Of the hosts on the LAN, so many are asked for their names in one round, and so many in all. */
const [MOST_ASKED_AT_ONCE, MOST_ASKED] = [32, 1024];
/** Anyone on the LAN can call under any name, and each name costs a request on the uplink. */
const [MOST_CALLERS, CALLERS_MS] = [32, 60_000];
const SOON_MS = 200;

export interface Membership {
  facts(): NodeFacts;
  has(name: string): boolean;
  isFull(): boolean;
  add(node: Node, address: string): void;
}

export class Discovery {
  /** The nodes that had endpoints in the last round. */
  #names = new Set<string>();
  /** Those of them that have been looked up. */
  readonly #nodes = new Map<string, Node>();
  /** Names that an agent on the LAN gave, which are yet to be checked. */
  readonly #heard = new Set<string>();
  #callers = { names: new Set<string>(), since: 0 };
  /** Each host is asked once: an agent that starts there later looks for this one itself. */
  readonly #asked = new Set<string>();
  #isDue = true;
  #isRunning = false;
  #isClosed = false;
  readonly #retries = new LazyRetry(() => this.#soon());
  #timer?: ReturnType<typeof setTimeout>;

  constructor(
    private readonly agent: Pick<AgentContext, "view" | "nodes">,
    private readonly peers: Membership,
  ) {}

  /** This node's addresses or the peers have changed. */
  startOver(): void {
    this.#isDue = true;
    this.#retries.reset();
  }

  note({ changes }: Delivery): void {
    const isNew = ({ node }: { node?: string }): boolean => !!node && !this.#names.has(node);
    if (
      changes.some(({ object }) => object?.kind === "EndpointSlice" && object.endpoints.some(isNew))
    ) {
      this.startOver();
    } else if (changes.length) this.#retries.wake();
  }

  calledBy(name: string): void {
    if (performance.now() - this.#callers.since > CALLERS_MS) {
      this.#callers = { names: new Set(), since: performance.now() };
    }
    const { names } = this.#callers;
    // A Node's name has the same form as a pod's.
    if (!isPodName(name) || names.has(name) || names.size >= MOST_CALLERS) return;
    names.add(name);
    if (this.#heard.size < MOST_CALLERS) this.#heard.add(name);
    this.#soon();
  }

  /** Runs a round if one is due and the cluster is there to ask. */
  async tick(): Promise<void> {
    if (!this.#isDue || this.#isRunning || this.#isClosed) return;
    if (this.peers.isFull() || !isSourceConnected(this.peers.facts(), this.agent)) return;
    clearTimeout(this.#timer);
    [this.#isDue, this.#isRunning] = [false, true];
    const isSettled = await this.#round();
    this.#isRunning = false;
    if (this.#isDue || this.#heard.size) this.#soon();
    else if (!isSettled && !this.#isClosed) this.#retries.failed();
  }

  close(): void {
    this.#isClosed = true;
    clearTimeout(this.#timer);
    this.#retries.reset();
  }

  #soon(): void {
    clearTimeout(this.#timer);
    if (this.#isClosed) return;
    this.#timer = setTimeout(() => {
      this.#isDue = true;
      this.tick();
    }, SOON_MS);
  }

  /** Resolves to whether another round could find nothing more. */
  async #round(): Promise<boolean> {
    const { state, context } = this.peers.facts();
    this.#names = new Set();
    for (const { endpoints } of state.slices.values()) {
      for (const { node } of endpoints) if (node) this.#names.add(node);
    }
    const isSmall = this.#names.size <= SMALL_CLUSTER;
    let isSettled = isSmall;
    const checkAll = async (names: Iterable<string>): Promise<void> => {
      for (const name of distinct(names)) {
        const isFresh = this.#heard.delete(name);
        if (name === context.settings.nodeName || this.peers.has(name)) continue;
        if (this.peers.isFull() || this.#isClosed) continue;
        if (!await this.#check(name, isFresh).catch(() => false)) isSettled = false;
      }
    };
    for (const name of this.#nodes.keys()) if (!this.#names.has(name)) this.#nodes.delete(name);
    await checkAll([...this.#heard, ...isSmall ? this.#names : this.#nodes.keys()]);
    await this.#askHosts(isSmall);
    await checkAll(this.#heard);
    return isSettled;
  }

  /** Resolves to whether it is a peer now, or never will be at this address. */
  async #check(name: string, isFresh: boolean): Promise<boolean> {
    const known = isFresh ? undefined : this.#nodes.get(name);
    const node = known ?? await this.agent.nodes.find(name);
    if (!node?.addresses.length) return false;
    this.#nodes.set(name, node);
    const { host } = this.peers.facts();
    const subnets = subnetsOf(host).map(({ cidr }) => cidr);
    const nearby = node.addresses
      .filter((address) => anyContains(subnets, address) && !host.addresses.includes(address));
    for (const address of nearby) {
      if (await this.#nameAt(address) !== name) continue;
      this.#nodes.delete(name);
      if (!this.#isClosed) this.peers.add(node, address);
      return true;
    }
    return !nearby.length;
  }

  /**
   * A node that this one has sent pods' traffic to is a route's gateway or, under an overlay, is in
   * the neighbour table. That has every till and printer too, and so is read only where the cluster
   * is too large to go by names. No subnet is ever swept.
   */
  async #askHosts(onlyGateways: boolean): Promise<void> {
    const { host, context } = this.peers.facts();
    const subnets = subnetsOf(host)
      .filter(({ cidr }) => context.primaryAddresses.some((own) => anyContains([cidr], own)));
    const gateways = attempt(() => host.families.flatMap(listGatewayRoutes)) ?? [];
    const neighbours = onlyGateways
      ? []
      : attempt(() =>
        listLinks().filter(({ name }) => subnets.some((each) => each.interface === name))
          .flatMap(({ index }) => listNeighbours(index))
      ) ?? [];
    const cidrs = subnets.map(({ cidr }) => cidr);
    const addresses = distinct([
      ...gateways.flatMap(({ gateway, isDefault }) => !isDefault && gateway || []),
      ...neighbours.map(({ address }) => address),
    ]).filter((address) => anyContains(cidrs, address) && !this.#asked.has(address))
      .slice(0, Math.min(MOST_ASKED_AT_ONCE, Math.max(0, MOST_ASKED - this.#asked.size)));
    if (this.peers.isFull()) return;
    for (const name of await Promise.all(addresses.map((address) => this.#nameAt(address)))) {
      if (isPodName(name)) this.#heard.add(name);
    }
    if (addresses.length === MOST_ASKED_AT_ONCE) this.#isDue = true;
  }

  #nameAt(address: string): Promise<string | undefined> {
    const { settings, context } = this.peers.facts();
    this.#asked.add(address);
    return askForPods({ address, port: healthPortOf(settings) }, context.settings.nodeName, [])
      .then(({ node }) => node, () => undefined);
  }
}
