/** What is known of each probed endpoint, and which is next. */
import type { Overrides } from "../../../rules/select/mod.ts";
import type { Destination } from "../../linux/sockets/connect.ts";

/** One lost probe must not withdraw an endpoint. */
const FAILURES_TO_WITHDRAW = 3;

export interface Pace {
  readonly perSecond: number;
  readonly maxInFlight: number;
  readonly timeoutMs: number;
  /** From a failure to the probe that checks it. */
  readonly retryMs: number;
  /** From the end of one probe of an endpoint to the start of the next. */
  readonly restMs: number;
  readonly relistMs: number;
}

/** 500 endpoints get a round in 5 s, and a verdict within 15 s, even if all go silent at once. */
export const DEFAULT_PACE: Pace = {
  perSecond: 200,
  maxInFlight: 300,
  // Time for the kernel to send a lost SYN once more.
  timeoutMs: 1500,
  retryMs: 500,
  restMs: 3000,
  relistMs: 2000,
};

export interface ProbeTarget extends Destination {
  /** Its pod's. */
  readonly uid?: string;
  /** It can be withdrawn although it has never answered. Read when it is first listed. */
  readonly mustAnswer?: boolean;
  /** It answered an earlier probe. Read when it is first listed. */
  readonly hasAnswered?: boolean;
  /** Earlier probes have withdrawn it, and so it stays until it answers. Read likewise. */
  readonly isWithdrawn?: boolean;
  /** A refusal counts as an answer. */
  readonly mayRefuse?: boolean;
}

export interface Probed extends ProbeTarget {
  hasAnswered: boolean;
  failures: number;
  finishedAt: number;
  isGone: boolean;
}

export class ProbeSchedule {
  size = 0;
  #byAddress = new Map<string, Probed[]>();
  readonly #dead = new Set<Probed>();
  // Three queues, each oldest first. An endpoint whose probe is in flight is in none.
  readonly #suspect = new Set<Probed>();
  readonly #unprobed = new Set<Probed>();
  readonly #resting = new Set<Probed>();

  constructor(private readonly pace: Pace) {}

  get hasSuspects(): boolean {
    return this.#suspect.size > 0;
  }

  setEndpoints(endpoints: Iterable<ProbeTarget>): void {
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

  /** `answered` is undefined where it proved nothing. Returns whether a verdict may differ. */
  finish(probed: Probed, answered: boolean | undefined): boolean {
    if (probed.isGone) return false;
    const [wasDead, hadAnswered] = [isDead(probed), probed.hasAnswered];
    if (answered !== undefined) probed.failures = answered ? 0 : probed.failures + 1;
    probed.hasAnswered ||= answered === true;
    probed.finishedAt = performance.now();
    // Endpoints behind a network policy must not take the turns of those that matter.
    const isSuspect = answered === false && probed.failures < FAILURES_TO_WITHDRAW &&
      counts(probed);
    (isSuspect ? this.#suspect : this.#resting).add(probed);
    if (isDead(probed)) this.#dead.add(probed);
    else this.#dead.delete(probed);
    return wasDead !== isDead(probed) || hadAnswered !== probed.hasAnswered;
  }

  verdicts(): Overrides {
    return new Map(
      this.#dead.values().map(({ address }) => {
        const ports = this.#byAddress.get(address)!.filter(counts);
        const deadPorts = ports.filter(isDead).map(({ port }) => port);
        const neverAnswered = !ports.some(({ hasAnswered }) => hasAnswered);
        return [address, { deadPorts, isDead: ports.every(isDead), neverAnswered }];
      }),
    );
  }
}

/** One that has never answered may only be behind a network policy. */
function counts({ hasAnswered, mustAnswer }: Probed): boolean {
  return hasAnswered || mustAnswer === true;
}

function isDead(probed: Probed): boolean {
  return counts(probed) && probed.failures >= FAILURES_TO_WITHDRAW;
}

function takeOlder(queue: Set<Probed>, ms: number): Probed | undefined {
  const [oldest] = queue;
  if (!oldest || performance.now() - oldest.finishedAt < ms) return;
  queue.delete(oldest);
  return oldest;
}
