/** Whether the agent is in contact with its source, and for how long it has been. */
import type { AgentContext } from "../feature/feature.ts";
import type { NodeFacts } from "../feature/observer.ts";
import type { SourceStatus } from "../sources/source.ts";

/** Whether the state came from the source, not from disk, and its changes are still arriving. */
export function isSourceConnected(
  { isSaved }: NodeFacts,
  agent: Pick<AgentContext, "view">,
): boolean {
  return !isSaved && agent.view().source?.connected === true;
}

/**
 * Times waits that must pause while the cluster is unreachable. A dead link looks alive for some
 * seconds, so time counts only once a later message from the API server has proven the link.
 * It uses the monotonic clock, since the wall clock may jump.
 */
export class ConnectedClock<T> {
  #unproven = new Map<T, number>();
  #lastTick = performance.now();
  #lastContact?: number;

  /** Returns, for each wait in `running`, the milliseconds that have newly been proven. */
  advance(source: SourceStatus | undefined, running: readonly T[]): ReadonlyMap<T, number> {
    const [now, before] = [performance.now(), this.#unproven];
    const elapsed = now - this.#lastTick;
    const isProven = source?.lastContact !== this.#lastContact;
    [this.#lastTick, this.#lastContact] = [now, source?.lastContact];

    // A wait that was not running at the last tick starts from zero.
    const totals = new Map<T, number>(
      source?.connected
        ? running.map((each) => [each, (before.get(each) ?? -elapsed) + elapsed])
        : [],
    );
    this.#unproven = isProven ? new Map(totals.keys().map((each) => [each, 0])) : totals;
    return isProven ? totals : new Map();
  }
}
