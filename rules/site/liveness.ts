/**
 * Decides when a peer that has stopped answering counts as down, and when one that answers again is
 * taken back. Times are in milliseconds on the monotonic clock.
 */
import type { Endpoint } from "../model/mod.ts";
import { type NodeFault, podKey, type PodOverride } from "../select/overrides.ts";

/** `flapping`: it answers, but has been down more than once lately, and is in its hold-down. */
export type PeerState = "up" | NodeFault;

/**
 * A silent node is found within this time. It cannot be less without waking the agent, since the
 * kernel's keepalive timers count in whole seconds.
 */
export const DETECTION_MS = 3000;
/** The hold-down after a second failure. It doubles with each further one, up to the longest. */
const [FIRST_HOLD_DOWN_MS, LONGEST_HOLD_DOWN_MS] = [3000, 120_000];
/** A node that has been up for this long starts with a clean record. */
const STABLE_MS = 600_000;

export class Liveness {
  /** When the node was found absent. Undefined while it answers. */
  #absentAt?: number;
  /** When its last hold-down ended, or will end. */
  #upAt = -Infinity;
  /** How often it has gone down with no stable period in between. */
  #failures = 0;

  /** Only `advance` changes `state`. */
  constructor(public state: PeerState = "up") {
    if (state === "down") this.#absentAt = -Infinity;
  }

  /** With `isCertain`, there is other evidence of its death, so the timeout does not apply. */
  absent(now: number, isCertain = false): void {
    this.#absentAt = isCertain ? -Infinity : this.#absentAt ?? now;
  }

  present(): void {
    this.#absentAt = undefined;
  }

  /**
   * Brings `state` up to date, and returns how long it is until time alone would change it again.
   * A timeout of zero keeps the node up.
   */
  advance(now: number, timeoutMs: number): number | undefined {
    if (!timeoutMs) this.state = "up";
    else if (this.#absentAt === undefined) {
      if (this.state === "down") this.#upAt = now + this.#holdDownMs();
      this.state = this.state !== "up" && now < this.#upAt ? "flapping" : "up";
      if (this.state === "flapping") return this.#upAt - now;
    } else if (this.state !== "down") {
      const downAt = this.#absentAt + timeoutMs - DETECTION_MS;
      if (now < downAt) return downAt - now;
      this.#failures = now - this.#upAt < STABLE_MS ? this.#failures + 1 : 1;
      this.state = "down";
    }
  }

  #holdDownMs(): number {
    if (this.#failures < 2) return 0;
    return Math.min(FIRST_HOLD_DOWN_MS * 2 ** (this.#failures - 2), LONGEST_HOLD_DOWN_MS);
  }
}

/** Adds the fault of a node to the overrides of all its endpoints. */
export function withNodeFault(
  overrides: readonly [string, PodOverride][],
  endpoints: readonly Endpoint[],
  node: NodeFault,
): [string, PodOverride][] {
  const byPod = new Map(overrides);
  return endpoints.map(podKey).map((key) => [key, { ...byPod.get(key), node }]);
}
