/** Finds dead endpoints with TCP connects, for the time when no cluster marks them unready. */
import { changedAddresses, NO_OVERRIDES, type Overrides } from "../../rules/select/mod.ts";
import { sleep } from "../async/mod.ts";
import { probeLimit } from "../serve/descriptors.ts";
import { connect } from "../serve/tcp.ts";
import {
  DEFAULT_PACE,
  type Pace,
  type Probed,
  ProbeSchedule,
  type ProbeTarget,
} from "./probe_schedule.ts";

const BUSY_TICK_MS = 50;
const OFFLINE_TICK_MS = 200;
const IDLE_TICK_MS = 500;
/** Listing the endpoints costs in proportion to their number, so a large site does it less often. */
const RELIST_MS_PER_ENDPOINT = 0.2;
/** This host is short of something, which says nothing about the endpoint. */
const OUR_OWN_ERRORS = /os error (?:12|23|24|98|99|105)\)/;

export interface ProbeOptions {
  /** Withdrawn ones included. */
  readonly endpoints: () => Iterable<ProbeTarget>;
  /** Verdicts are given only then. */
  readonly isOffline: () => boolean;
  readonly onChange: (overrides: Overrides) => void;
  readonly pace?: Pace;
}

export class Prober {
  #published = NO_OVERRIDES;
  readonly #pace: Pace;
  readonly #schedule: ProbeSchedule;
  readonly #inFlight = new Set<Promise<void>>();
  #isOffline = false;
  #mayHaveChanged = false;

  constructor(private readonly options: ProbeOptions) {
    this.#pace = options.pace ?? DEFAULT_PACE;
    this.#schedule = new ProbeSchedule(this.#pace);
  }

  /** Leaves nothing withdrawn when it ends. */
  async run(signal: AbortSignal): Promise<void> {
    let relistAt = 0;
    while (!signal.aborted) {
      this.#setOffline(this.options.isOffline());
      if (performance.now() >= relistAt) {
        if (this.#schedule.setEndpoints(this.options.endpoints())) this.#mayHaveChanged = true;
        const interval = Math.max(
          this.#pace.relistMs,
          this.#schedule.size * RELIST_MS_PER_ENDPOINT,
        );
        relistAt = performance.now() + interval;
      }
      const started = this.#startDue(signal);
      this.#publish();
      const isBusy = started || this.#isOffline && this.#schedule.hasSuspects;
      await sleep(isBusy ? BUSY_TICK_MS : this.#isOffline ? OFFLINE_TICK_MS : IDLE_TICK_MS, signal);
    }
    await Promise.all(this.#inFlight);
    this.#setOffline(false);
    this.#publish();
  }

  #setOffline(isOffline: boolean): void {
    if (isOffline === this.#isOffline) return;
    this.#isOffline = isOffline;
    this.#schedule.forgetFailures(!isOffline);
    this.#mayHaveChanged = true;
  }

  /** Returns whether it had a whole tick's work, so that more is likely to be due. */
  #startDue(signal: AbortSignal): boolean {
    const { perSecond } = this.#pace;
    const maxInFlight = Math.min(this.#pace.maxInFlight, probeLimit());
    const allowance = perSecond * BUSY_TICK_MS / 1000;
    for (let started = 0; started < allowance; started++) {
      if (this.#inFlight.size >= maxInFlight) return true;
      const probed = this.#schedule.takeDue(this.#isOffline);
      if (!probed) return false;
      const probe = this.#probe(probed, signal).finally(() => this.#inFlight.delete(probe));
      this.#inFlight.add(probe);
    }
    return true;
  }

  async #probe(probed: Probed, signal: AbortSignal): Promise<void> {
    let answered: boolean | undefined;
    try {
      (await connect(probed, this.#pace.timeoutMs, signal)).close();
      answered = true;
    } catch (error) {
      if (!signal.aborted && !OUR_OWN_ERRORS.test(String(error))) {
        answered = probed.mayRefuse === true && error instanceof Deno.errors.ConnectionRefused;
      }
    }
    if (this.#schedule.finish(probed, answered)) this.#mayHaveChanged = true;
  }

  #publish(): void {
    if (!this.#mayHaveChanged) return;
    this.#mayHaveChanged = false;
    const [before, after] = [
      this.#published,
      this.#isOffline ? this.#schedule.verdicts() : NO_OVERRIDES,
    ];
    if (changedAddresses(before, after).length) this.options.onChange(this.#published = after);
  }
}
