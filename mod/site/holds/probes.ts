/** Probes the held pods that are in use: nobody else vouches for them. */
import {
  type Backend,
  backendsInUse,
  changedAddresses,
  type Frontend,
  NO_OVERRIDES,
  type Overrides,
  podKey,
  type Verdict,
  withdrawnFrom,
  withOwnBackends,
} from "../../../rules/select/mod.ts";
import type { Hold, HoldList } from "../../../rules/site/mod.ts";
import type { AgentContext } from "../../feature/feature.ts";
import type { SourceStatus } from "../../sources/source.ts";
import { DEFAULT_PACE, type ProbeTarget } from "../probes/schedule.ts";

const PACE = { ...DEFAULT_PACE, restMs: 1000, relistMs: 200 };
/** Long enough for a probe that was lost to time out, and for the next to be answered. */
const ONE_MORE_PROBE_MS = PACE.timeoutMs + 2 * PACE.restMs;

export class HoldProbes {
  /** Under each pod's key. */
  verdicts = NO_OVERRIDES;
  readonly #stop = new AbortController();
  /** The pods at each probed address. */
  #podsAt = new Map<string, Backend[]>();
  #byAddress = NO_OVERRIDES;
  /** For each one that fails its probes: since when, and when the cluster was first heard after. */
  readonly #failing = new WeakMap<Hold, { readonly since: number; heardAt?: number }>();

  constructor(
    private readonly agent: Pick<AgentContext, "view" | "requestCommit">,
    private readonly list: HoldList,
  ) {
    this.#run();
  }

  /** Starts a pod off as the probes of the outage left it. */
  takeOver(pod: string, address: string, asHeld: Verdict): void {
    this.#byAddress = new Map(this.#byAddress).set(address, asHeld);
    this.verdicts = new Map(this.verdicts).set(pod, { asHeld });
  }

  isFailing(hold: Hold): boolean {
    return this.verdicts.get(podKey(hold))?.asHeld?.isDead === true;
  }

  /**
   * Whether it went on failing between two signs of life from the cluster. One is not enough: a
   * switch that restarts cuts off both, and the cluster may be the first to be heard again.
   */
  hasDied(hold: Hold, { connected, lastContact = 0 }: Partial<SourceStatus> = {}): boolean {
    if (!connected || !this.isFailing(hold)) {
      this.#failing.delete(hold);
      return false;
    }
    const failing = this.#failing.get(hold) ?? { since: Date.now() };
    this.#failing.set(hold, failing);
    if (lastContact > failing.since) failing.heardAt ??= lastContact;
    return lastContact - (failing.heardAt ?? Infinity) >= ONE_MORE_PROBE_MS;
  }

  stop(): void {
    this.#stop.abort();
  }

  async #run(): Promise<void> {
    const { Prober } = await import("../probes/prober.ts");
    await new Prober({
      endpoints: () => this.#targets(),
      onChange: (verdicts) => this.#take(verdicts),
      pace: PACE,
    }).run(this.#stop.signal);
  }

  #targets(): ProbeTarget[] {
    const { tables = [] } = this.agent.view().ruleset ?? {};
    const frontends = [...this.list.services()]
      .flatMap((service) => tables.flatMap(({ claims }) => withOwnBackends(claims.of(service))));
    const heldIn = (frontend: Frontend): Backend[] =>
      [...backendsInUse(frontend), ...withdrawnFrom(frontend)].filter(({ isHeld }) => isHeld);
    const isTcp = ({ servicePort }: Frontend): boolean => servicePort.protocol === "tcp";
    const tcp = frontends.filter(isTcp).flatMap(heldIn);
    const others = frontends.filter((each) => !isTcp(each)).flatMap(heldIn);
    const withTcp = new Set(tcp.map(({ address }) => address));
    this.#podsAt = Map.groupBy([...tcp, ...others], ({ address }) => address);
    this.#take(this.#byAddress);
    const targetOf = ({ address, port }: Backend): ProbeTarget => (
      { address, port, mustAnswer: true, isWithdrawn: this.#byAddress.get(address)?.isDead }
    );
    return [
      ...tcp.map(targetOf),
      // UDP has no answer to ask for, but a refusal of TCP shows that the pod is there.
      ...others.filter(({ address }) => !withTcp.has(address))
        .map((each) => ({ ...targetOf(each), mayRefuse: true })),
    ];
  }

  #take(byAddress: Overrides): void {
    this.#byAddress = byAddress;
    const verdicts = new Map(
      byAddress.entries().flatMap(([address, asHeld]) =>
        (this.#podsAt.get(address) ?? []).map(({ endpoint }) =>
          [podKey(endpoint), { asHeld }] as const
        )
      ),
    );
    if (this.#stop.signal.aborted || !changedAddresses(this.verdicts, verdicts).length) return;
    this.verdicts = verdicts;
    this.agent.requestCommit();
  }
}
