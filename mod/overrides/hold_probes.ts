/** Probes the held pods that are in use: nobody else vouches for them. */
import type { Backend, Frontend, Hold, HoldList, Overrides } from "../../rules/select/mod.ts";
import {
  backendsInUse,
  changedAddresses,
  NO_OVERRIDES,
  podKey,
  withdrawnFrom,
  withOwnBackends,
} from "../../rules/select/mod.ts";
import type { Inspectable } from "../inspect/view.ts";
import { DEFAULT_PACE, type ProbeTarget } from "./probe_schedule.ts";

const PACE = { ...DEFAULT_PACE, offlineRestMs: 1000, relistMs: 200 };

export class HoldProbes {
  /** Under each pod's key. */
  verdicts = NO_OVERRIDES;
  readonly #stop = new AbortController();
  /** The pods at each probed address. */
  #podsAt = new Map<string, Backend[]>();
  #byAddress = NO_OVERRIDES;

  constructor(
    private readonly agent: Inspectable,
    private readonly list: HoldList,
    private readonly changed: () => void,
  ) {
    this.#run();
  }

  isDead(hold: Hold): boolean {
    return this.verdicts.get(podKey(hold))?.asHeld?.isDead === true;
  }

  stop(): void {
    this.#stop.abort();
  }

  async #run(): Promise<void> {
    const { Prober } = await import("./prober.ts");
    await new Prober({
      endpoints: () => this.#targets(),
      isOffline: () => true,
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
    return [
      ...tcp.map(({ address, port }) => ({ address, port, mustAnswer: true })),
      // UDP has no answer to ask for, but a refusal of TCP shows that the pod is there.
      ...others.filter(({ address }) => !withTcp.has(address))
        .map(({ address, port }) => ({ address, port, mustAnswer: true, mayRefuse: true })),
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
    this.changed();
  }
}
