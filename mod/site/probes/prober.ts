/** Finds dead endpoints with SYN probes, for the time when no cluster marks them unready. */
import { changedAddresses, NO_OVERRIDES, type Overrides } from "../../../rules/select/mod.ts";
import { sleep } from "../../async/mod.ts";
import { probeLimit } from "../../linux/descriptors.ts";
import {
  DEFAULT_PACE,
  type Pace,
  type Probed,
  ProbeSchedule,
  type ProbeTarget,
} from "./schedule.ts";
import { synProbe } from "./syn.ts";

const BUSY_TICK_MS = 50;
const TICK_MS = 200;
/** Listing the endpoints costs in proportion to their number, so a large site does it less often. */
const RELIST_MS_PER_ENDPOINT = 0.2;

export interface ProbeOptions {
  /** Withdrawn ones included. */
  readonly endpoints: () => Iterable<ProbeTarget>;
  readonly onChange: (overrides: Overrides) => void;
  readonly onFirstAnswer?: (target: ProbeTarget) => void;
  readonly pace?: Pace;
}

export class Prober {
  #published = NO_OVERRIDES;
  readonly #pace: Pace;
  readonly #schedule: ProbeSchedule;
  readonly #inFlight = new Set<Promise<void>>();
  #mayHaveChanged = false;

  constructor(private readonly options: ProbeOptions) {
    this.#pace = options.pace ?? DEFAULT_PACE;
    this.#schedule = new ProbeSchedule(this.#pace);
  }

  async run(signal: AbortSignal): Promise<void> {
    let relistAt = 0;
    while (!signal.aborted) {
      if (performance.now() >= relistAt) {
        this.#schedule.setEndpoints(this.options.endpoints());
        this.#mayHaveChanged = true;
        const interval = Math.max(
          this.#pace.relistMs,
          this.#schedule.size * RELIST_MS_PER_ENDPOINT,
        );
        relistAt = performance.now() + interval;
      }
      const started = this.#startDue(signal);
      this.#publish();
      await sleep(started || this.#schedule.hasSuspects ? BUSY_TICK_MS : TICK_MS, signal);
    }
    await Promise.all(this.#inFlight);
  }

  /** Returns whether it had a whole tick's work, so that more is likely to be due. */
  #startDue(signal: AbortSignal): boolean {
    const { perSecond } = this.#pace;
    const maxInFlight = Math.min(this.#pace.maxInFlight, probeLimit());
    const allowance = perSecond * BUSY_TICK_MS / 1000;
    for (let started = 0; started < allowance; started++) {
      if (this.#inFlight.size >= maxInFlight) return true;
      const probed = this.#schedule.takeDue();
      if (!probed) return false;
      const probe = this.#probe(probed, signal).finally(() => this.#inFlight.delete(probe));
      this.#inFlight.add(probe);
    }
    return true;
  }

  async #probe(probed: Probed, signal: AbortSignal): Promise<void> {
    const outcome = await synProbe(probed, this.#pace.timeoutMs, signal);
    const answered = outcome &&
      (outcome === "answered" || outcome === "refused" && probed.mayRefuse === true);
    if (answered && !probed.hasAnswered) this.options.onFirstAnswer?.(probed);
    if (this.#schedule.finish(probed, answered)) this.#mayHaveChanged = true;
  }

  #publish(): void {
    if (!this.#mayHaveChanged) return;
    this.#mayHaveChanged = false;
    const [before, after] = [this.#published, this.#schedule.verdicts()];
    if (changedAddresses(before, after).length) this.options.onChange(this.#published = after);
  }
}
