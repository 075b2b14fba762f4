/** The prober's bookkeeping: which endpoint to probe next, and which ones count as dead. */
import type { Overrides } from "../../../rules/select/mod.ts";
import { DEFAULT_LIMITS, type ProbeLimits, type ProbeTarget } from "./sender.ts";

/** One lost probe must not withdraw an endpoint. */
const FAILURES_TO_WITHDRAW = 3;

export interface Pace extends ProbeLimits {
  /** The delay between a failed probe and the one that checks it. */
  readonly retryMs: number;
  /** The usual delay between the end of one probe of an endpoint and the start of the next. */
  readonly restMs: number;
  /** How often the list of endpoints is read again. */
  readonly relistMs: number;
}

/** 500 endpoints are all probed in 5 s, and withdrawn within 15 s even if all die at once. */
export const DEFAULT_PACE: Pace = { ...DEFAULT_LIMITS, retryMs: 500, restMs: 3000, relistMs: 2000 };

/** These fields are read only when the endpoint first appears in the list. */
export interface ListedTarget extends ProbeTarget {
  /** It can be withdrawn although it has never answered. */
  readonly mustAnswer?: boolean;
  /** It answered a probe before this prober started. */
  readonly hasAnswered?: boolean;
  /** Earlier probes withdrew it, so it stays withdrawn until it answers. */
  readonly isWithdrawn?: boolean;
}

export interface Probed extends ListedTarget {
  hasAnswered: boolean;
  failures: number;
  finishedAt: number;
  isGone: boolean;
}

export class ProbeSchedule {
  size = 0;
  #byAddress = new Map<string, Probed[]>();
  readonly #dead = new Set<Probed>();
  // These three are queues, oldest first, in order of priority. An endpoint whose probe is in
  // flight is in none of them.
  readonly #suspect = new Set<Probed>();
  readonly #unprobed = new Set<Probed>();
  readonly #resting = new Set<Probed>();

  constructor(private readonly pace: Pace) {}

  get hasSuspects(): boolean {
    return this.#suspect.size > 0;
  }

  setEndpoints(endpoints: Iterable<ListedTarget>): void {
    const before = this.#byAddress;
    this.#byAddress = new Map();
    this.size = 0;
    for (const target of endpoints) {
      const { address, port, hasAnswered = false, isWithdrawn } = target;
      const listed = this.#byAddress.get(address) ?? [];
      if (listed.some((each) => each.port === port)) continue;
      const known = before.get(address)?.find((each) => each.port === port);
      const failures = isWithdrawn ? FAILURES_TO_WITHDRAW : 0;
      const probed = known ?? { ...target, hasAnswered, failures, finishedAt: 0, isGone: false };
      if (!known) this.#unprobed.add(probed);
      if (isDead(probed)) this.#dead.add(probed);
      this.#byAddress.set(address, listed.concat(probed));
      this.size++;
    }
    const gone = [...before.values()].flat()
      .filter((each) => !this.#byAddress.get(each.address)?.includes(each));
    for (const probed of gone) {
      probed.isGone = true;
      for (const set of [this.#suspect, this.#unprobed, this.#resting, this.#dead]) {
        set.delete(probed);
      }
    }
  }

  takeDue(): Probed | undefined {
    const { retryMs, restMs } = this.pace;
    return takeOlder(this.#suspect, retryMs) ?? takeOlder(this.#unprobed, 0) ??
      takeOlder(this.#resting, restMs);
  }

  /** Records an outcome, or undefined for none. Returns whether `verdicts` may have changed. */
  finish(probed: Probed, answered: boolean | undefined): boolean {
    if (probed.isGone) return false;
    const [wasDead, hadAnswered] = [isDead(probed), probed.hasAnswered];
    if (answered !== undefined) probed.failures = answered ? 0 : probed.failures + 1;
    probed.hasAnswered ||= answered === true;
    probed.finishedAt = performance.now();
    // Only endpoints that can be withdrawn are retried early. Otherwise those behind a network
    // policy would use up the rate.
    const isSuspect = answered === false && probed.failures < FAILURES_TO_WITHDRAW &&
      canBeWithdrawn(probed);
    (isSuspect ? this.#suspect : this.#resting).add(probed);
    if (isDead(probed)) this.#dead.add(probed);
    else this.#dead.delete(probed);
    return wasDead !== isDead(probed) || hadAnswered !== probed.hasAnswered;
  }

  verdicts(): Overrides {
    return new Map(
      this.#dead.values().map(({ address }) => {
        const ports = this.#byAddress.get(address)!.filter(canBeWithdrawn);
        const deadPorts = ports.filter(isDead).map(({ port }) => port);
        const neverAnswered = !ports.some(({ hasAnswered }) => hasAnswered);
        return [address, { deadPorts, isDead: ports.every(isDead), neverAnswered }];
      }),
    );
  }
}

/** An endpoint that has never answered may be alive, behind a network policy. */
function canBeWithdrawn({ hasAnswered, mustAnswer }: Probed): boolean {
  return hasAnswered || mustAnswer === true;
}

function isDead(probed: Probed): boolean {
  return canBeWithdrawn(probed) && probed.failures >= FAILURES_TO_WITHDRAW;
}

function takeOlder(queue: Set<Probed>, ms: number): Probed | undefined {
  const [oldest] = queue;
  if (!oldest || performance.now() - oldest.finishedAt < ms) return;
  queue.delete(oldest);
  return oldest;
}
