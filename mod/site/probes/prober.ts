/** Probes a changing list of endpoints over and over, and reports which of them are dead. */
import { changedAddresses, NO_OVERRIDES, type Overrides } from "../../../rules/select/mod.ts";
import { sleep } from "../../async/mod.ts";
import {
  DEFAULT_PACE,
  type ListedTarget,
  type Pace,
  type Probed,
  ProbeSchedule,
} from "./schedule.ts";
import { BATCH_MS, ProbeSender, type ProbeTarget } from "./sender.ts";

const TICK_MS = 200;
/** Listing costs more with more endpoints, so a large site does it less often. */
const RELIST_MS_PER_ENDPOINT = 0.2;

interface ProbeOptions {
  /** It must include withdrawn endpoints, or they could never be restored. */
  readonly endpoints: () => Iterable<ListedTarget>;
  readonly onChange: (overrides: Overrides) => void;
  readonly onFirstAnswer?: (target: ProbeTarget) => void;
  readonly pace?: Pace;
}

export class Prober {
  #published = NO_OVERRIDES;
  readonly #pace: Pace;
  readonly #schedule: ProbeSchedule;
  readonly #sender: ProbeSender;
  #mayHaveChanged = false;

  constructor(private readonly options: ProbeOptions) {
    this.#pace = options.pace ?? DEFAULT_PACE;
    this.#schedule = new ProbeSchedule(this.#pace);
    this.#sender = new ProbeSender(this.#pace);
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
      const isBusy = this.#startDue(signal);
      this.#publish();
      await sleep(isBusy || this.#schedule.hasSuspects ? BATCH_MS : TICK_MS, signal);
    }
  }

  /** Returns whether it stopped at the sender's limits, so that more probes may be due. */
  #startDue(signal: AbortSignal): boolean {
    while (this.#sender.isReady) {
      const probed = this.#schedule.takeDue();
      if (!probed) return false;
      this.#probe(probed, signal);
    }
    return true;
  }

  async #probe(probed: Probed, signal: AbortSignal): Promise<void> {
    const answered = await this.#sender.send(probed, signal);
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
