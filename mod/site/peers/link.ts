/** Keeps in touch with one peer's agent. While all is well, neither agent wakes for it. */
import type { NodeReport, PlacedPod } from "../../../rules/site/mod.ts";
import { attempt, sleep } from "../../async/mod.ts";
import { causeOf } from "../../kube/failure.ts";
import { confirmNeighbour, readNeighbour } from "../../linux/net/neighbours.ts";
import { routeTo } from "../../linux/net/routes.ts";
import type { Destination } from "../../linux/sockets/connect.ts";
import { synProbe } from "../probes/syn.ts";
import { askForPods, awaitChange } from "./protocol.ts";

/** However fast either side changes. */
const LEAST_GAP_MS = 100;
const FAULTS: Readonly<Record<Exclude<Presence, "listening">, string>> = {
  refusing: "the connection is refused",
  filtered: "a firewall drops the connection",
  gone: "it is off the network",
  silent: "it cannot be reached",
};

export interface Failure {
  readonly reason: string;
  readonly presence: Presence;
  /** The connection was lost with no word, and now no agent is there: it looks like a reboot. */
  readonly hasVanished: boolean;
}

export interface LinkOwner {
  readonly name: string;
  readonly ownName: string;
  /** Undefined while its Node has no address. */
  destination(): Destination | undefined;
  pods(): readonly PlacedPod[];
  /** How long to wait before asking again, where the peer will not tell of changes. */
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
    // Its owner may still be under construction.
    queueMicrotask(() => this.#run());
  }

  /** Resolves once the first question has been answered, or has failed. */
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

/** Whether another node is on the network, by what its kernel answers. Its agent may be stopped. */

/** Several, so that a lossy LAN does not hide a node; together far shorter than any reboot. */
const TIMEOUTS_MS = [200, 300, 500, 1000];

/**
 * - `listening` and `refusing`: so its port answers a SYN.
 * - `filtered`: only ARP or NDP is answered, as behind a firewall; or this host cannot tell.
 * - `gone`: not even that is.
 * - `silent`: it is behind a router, so that a firewall cannot be told from an absence.
 */
export type Presence = "listening" | "refusing" | "filtered" | "gone" | "silent";

export async function presenceOf(to: Destination, stop: AbortSignal): Promise<Presence> {
  let neighbour: { index: number; address: string } | undefined;
  for (const [tries, timeoutMs] of TIMEOUTS_MS.entries()) {
    const outcome = await synProbe(to, timeoutMs, stop);
    if (outcome === "answered") return "listening";
    if (outcome === "refused") return "refusing";
    if (!outcome) return "filtered";
    // An ICMP error comes at once, and may be the node's own firewall's.
    if (outcome !== "silent") await sleep(timeoutMs, stop);
    if (!tries) neighbour = attempt(() => checkNeighbour(to.address));
  }
  const entry = neighbour && attempt(() => readNeighbour(neighbour));
  if (!neighbour || entry?.state === "fixed") return "silent";
  return entry?.state === "confirmed" ? "filtered" : "gone";
}

/** Has the kernel ask again, since its entry may be from before the silence. Undefined off-link. */
function checkNeighbour(address: string): { index: number; address: string } | undefined {
  const { index, gateway } = routeTo(address) ?? {};
  if (index === undefined || gateway) return undefined;
  if (readNeighbour({ index, address })?.mac) confirmNeighbour({ index, address });
  return { index, address };
}
