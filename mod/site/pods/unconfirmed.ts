/**
 * The nodes whose pods may not be where the cluster lists them. An answer from the API server
 * settles nothing, since it repeats the old addresses until the node's kubelet has reported.
 */
import type { ClusterState, Delivery, Endpoint, Node } from "../../../rules/model/mod.ts";
import { podKey } from "../../../rules/select/mod.ts";
import { relistedIn } from "../../../rules/site/mod.ts";
import type { AgentContext } from "../../feature/feature.ts";
import { GraceClock } from "../grace_clock.ts";

/** A kubelet reports its Node first, and retries its pods' statuses every ten seconds. */
const POD_STATUSES_MS = 10_000;
const TICK_MS = 1000;

/**
 * - `reboot`: the node has rebooted.
 * - `absence`: it may have, since it or this node has been off the network.
 * - `no agent`: its agent's last answer stands, and nobody renews it.
 */
export type Cause = "reboot" | "absence" | "no agent";

export interface NodeDoubt {
  readonly name: string;
  cause: Cause;
  /** The boot ID that it has now, where that is known. */
  boot?: string;
  /** Its Node and its kubelet's heartbeat when the doubt arose, or when they were first known. */
  before?: Node;
  heartbeat?: number;
  /** By `podKey`, the pods that its kubelet has reported since. */
  readonly relisted: Set<string>;
  /** For how long the cluster has been heard since the kubelet's report. Absent until that. */
  reportedMs?: number;
}

export interface DoubtsOwner {
  /** Whether the node is known to be off the network, whatever its kubelet said last. */
  isAway(name: string): boolean;
  ended(doubt: NodeDoubt): void;
}

export class Doubts {
  readonly #open = new Map<string, NodeDoubt>();
  /** Only while a kubelet's pod statuses are awaited. */
  #waiting?: { clock: GraceClock<NodeDoubt>; timer: ReturnType<typeof setInterval> };

  constructor(
    private readonly agent: Pick<AgentContext, "view" | "nodes" | "confirmSource">,
    private readonly owner: DoubtsOwner,
  ) {}

  get(name: string): NodeDoubt | undefined {
    return this.#open.get(name);
  }

  /** Only what the kubelet reports from now on ends it. */
  raise(name: string, cause: Cause, before: Node | undefined, boot?: string): void {
    const heartbeat = this.agent.nodes.heartbeat(name);
    this.#open.set(name, { name, cause, boot, before, heartbeat, relisted: new Set() });
  }

  lift(name: string): void {
    this.#open.delete(name);
  }

  /** Whether the pod's listed address needs its node's word. */
  covers(name: string, endpoint: Endpoint): boolean {
    const doubt = this.#open.get(name);
    if (!doubt || doubt.cause === "no agent") return false;
    if (this.owner.isAway(name)) return true;
    return !doubt.relisted.has(podKey(endpoint));
  }

  /** Takes in the cluster's latest word. Call it only while that is heard. */
  review(state: ClusterState, news: Delivery): void {
    if (!this.#open.size) return;
    for (const endpoint of relistedIn(news)) {
      this.#open.get(endpoint.node ?? "")?.relisted.add(podKey(endpoint));
    }
    for (const doubt of [...this.#open.values()]) {
      const node = state.nodes.get(doubt.name);
      if (!node || doubt.reportedMs !== undefined || !this.#hasReported(doubt, node)) continue;
      if (doubt.cause !== "reboot" && node.boot === doubt.before!.boot) this.#end(doubt);
      else {
        doubt.reportedMs = 0;
        this.#waiting ??= {
          clock: new GraceClock(),
          timer: setInterval(() => this.#tick(), TICK_MS),
        };
      }
    }
  }

  close(): void {
    clearInterval(this.#waiting?.timer);
    this.#waiting = undefined;
  }

  /** It compares no times, since after a power failure any clock of the site may be wrong. */
  #hasReported(doubt: NodeDoubt, node: Node): boolean {
    const heartbeat = this.agent.nodes.heartbeat(doubt.name);
    const before = doubt.before ??= node;
    doubt.heartbeat ??= heartbeat;
    if (node.unheard || this.owner.isAway(doubt.name)) return false;
    if (heartbeat !== undefined && heartbeat !== doubt.heartbeat) return true;
    if (doubt.boot && node.boot) return node.boot === doubt.boot;
    return node.boot !== before.boot || node.readySince !== before.readySince;
  }

  #tick(): void {
    const reported = [...this.#open.values()].filter(({ reportedMs }) => reportedMs !== undefined);
    if (!reported.length) return this.close();
    this.agent.confirmSource(2 * TICK_MS);
    for (const [doubt, ms] of this.#waiting!.clock.advance(this.agent.view().source, reported)) {
      doubt.reportedMs! += ms;
      if (doubt.reportedMs! >= POD_STATUSES_MS) this.#end(doubt);
    }
  }

  #end(doubt: NodeDoubt): void {
    this.#open.delete(doubt.name);
    this.owner.ended(doubt);
  }
}
