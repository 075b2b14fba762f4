/**
 * The connection to one peer's agent. It asks where the peer's pods are, and then waits on an idle
 * connection for a change, so that neither agent wakes while all is well. When a request fails, it
 * works out whether the whole node has gone or only its agent.
 */
import type { NodeReport, PlacedPod } from "../../../rules/site/mod.ts";
import { attempt, sleep } from "../../async/mod.ts";
import { causeOf } from "../../kube/failure.ts";
import { confirmNeighbour, readNeighbour } from "../../linux/net/neighbours.ts";
import { routeTo } from "../../linux/net/routes.ts";
import type { Destination } from "../../linux/sockets/connect.ts";
import { synProbe } from "../probes/sender.ts";
import { askForPods, awaitChange } from "./protocol.ts";

/** Requests are at least this far apart, however fast either side changes. */
const LEAST_GAP_MS = 100;
/** Several probes keep a lossy LAN from hiding a node. Together they take less than any reboot. */
const PROBE_TIMEOUTS_MS = [200, 300, 500, 1000];
const FAULTS: Readonly<Record<Exclude<Presence, "listening">, string>> = {
  refusing: "the connection is refused",
  filtered: "a firewall drops the connection",
  gone: "it is off the network",
  silent: "it cannot be reached",
};

/**
 * - `listening`, `refusing`: the health port answers a SYN with a SYN-ACK, or with a reset.
 * - `filtered`: the node answers only ARP or NDP, as behind a firewall; or the probe was not sent.
 * - `gone`: it does not answer ARP or NDP either.
 * - `silent`: it could be either, as it is behind a router or has a static neighbour entry.
 */
type Presence = "listening" | "refusing" | "filtered" | "gone" | "silent";

export interface Failure {
  readonly reason: string;
  readonly presence: Presence;
  /**
   * The connection timed out or was reset, and now the port is closed. That looks like a reboot.
   */
  readonly hasVanished: boolean;
}

export interface LinkOwner {
  readonly name: string;
  readonly ownName: string;
  /** Undefined while its Node has no address. */
  destination(): Destination | undefined;
  pods(): readonly PlacedPod[];
  /** How long to wait before asking again, if the request failed or the answer had no revision. */
  restMs(): number;
  answered(report: NodeReport, to: Destination, askedAbout: readonly PlacedPod[]): void;
  failed(failure: Failure): void;
}

export class PeerLink {
  readonly #tried = Promise.withResolvers<void>();
  readonly #closing = new AbortController();
  #wake = new AbortController();
  #wasBroken = false;

  constructor(private readonly owner: LinkOwner) {
    // Start later, because the owner may still be in its constructor.
    queueMicrotask(() => this.#run());
  }

  /** Resolves once the first request has been answered, or has failed. */
  get tried(): Promise<void> {
    return this.#tried.promise;
  }

  askAgain(): void {
    this.#wake.abort();
  }

  close(): void {
    this.#closing.abort();
    this.#wake.abort();
  }

  async #run(): Promise<void> {
    const { signal: closing } = this.#closing;
    while (!closing.aborted) {
      const { signal: wake } = this.#wake = new AbortController();
      const [began, to] = [performance.now(), this.owner.destination()];
      const revision = (await this.#ask(to))?.revision;
      this.#tried.resolve();
      if (revision) this.#wasBroken = await awaitChange(to!, revision, wake) === "broken";
      else await sleep(began + this.owner.restMs() - performance.now(), wake);
      await sleep(began + LEAST_GAP_MS - performance.now(), closing);
    }
  }

  async #ask(to: Destination | undefined): Promise<NodeReport | undefined> {
    const { owner } = this;
    const presence = to ? await presenceOf(to, this.#closing.signal) : "filtered";
    if (!to) return this.#fail("its Node has no address", presence);
    if (presence !== "listening") return this.#fail(FAULTS[presence], presence);
    const pods = owner.pods();
    let report: NodeReport;
    try {
      report = await askForPods(to, owner.ownName, pods.map(({ endpoint }) => endpoint));
    } catch (error) {
      return this.#fail(causeOf(error), presence);
    }
    if (report.node !== owner.name) return this.#fail("another node answers there", presence);
    this.#wasBroken = false;
    if (!this.#closing.signal.aborted) owner.answered(report, to, pods);
    return report;
  }

  #fail(reason: string, presence: Presence): undefined {
    const hasVanished = this.#wasBroken && presence === "refusing";
    this.#wasBroken = false;
    if (!this.#closing.signal.aborted) this.owner.failed({ reason, presence, hasVanished });
  }
}

/** Tells whether a node is on the network by its kernel's replies, so it needs no agent there. */
export async function presenceOf(to: Destination, stop: AbortSignal): Promise<Presence> {
  let neighbour: { index: number; address: string } | undefined;
  for (const [tries, timeoutMs] of PROBE_TIMEOUTS_MS.entries()) {
    const outcome = await synProbe(to, timeoutMs, stop);
    if (outcome === "answered") return "listening";
    if (outcome === "refused") return "refusing";
    if (!outcome) return "filtered";
    // An ICMP error comes at once and may be from the peer's firewall, so wait and try again.
    if (outcome !== "silent") await sleep(timeoutMs, stop);
    if (!tries) neighbour = attempt(() => checkNeighbour(to.address));
  }
  const entry = neighbour && attempt(() => readNeighbour(neighbour));
  if (!neighbour || entry?.state === "fixed") return "silent";
  return entry?.state === "confirmed" ? "filtered" : "gone";
}

/**
 * Makes the kernel probe its neighbour entry again, since that may be from before the peer stopped
 * answering. Returns undefined if the address is not on-link.
 */
function checkNeighbour(address: string): { index: number; address: string } | undefined {
  const { index, gateway } = routeTo(address) ?? {};
  if (index === undefined || gateway) return undefined;
  if (readNeighbour({ index, address })?.mac) confirmNeighbour({ index, address });
  return { index, address };
}
