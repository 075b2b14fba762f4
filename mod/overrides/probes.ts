import type { Ruleset } from "../../rules/nft/mod.ts";
import { type Backend, NO_OVERRIDES, type Overrides } from "../../rules/select/mod.ts";
import type { Inspectable } from "../inspect/view.ts";
import type { NodeFacts, Overrider } from "./overrider.ts";

/** Runs the probes while `--offline-probes` is on, and loads them no sooner. */
export class OfflineProbes implements Overrider {
  #running?: { readonly stop: AbortController; verdicts: Overrides };

  constructor(private readonly agent: Inspectable, private readonly changed: () => void) {}

  overrides({ settings }: NodeFacts): Overrides {
    if (!settings.offlineProbes) {
      this.#running?.stop.abort();
      this.#running = undefined;
    } else if (!this.#running) this.#run();
    return this.#running?.verdicts ?? NO_OVERRIDES;
  }

  async #run(): Promise<void> {
    const running = this.#running = { stop: new AbortController(), verdicts: NO_OVERRIDES };
    const { Prober } = await import("./prober.ts");
    await new Prober({
      endpoints: () => tcpEndpoints(this.agent.view().ruleset),
      isOffline: () => !this.agent.view().source?.connected,
      onChange: (verdicts) => {
        running.verdicts = verdicts;
        this.changed();
      },
    }).run(running.stop.signal);
  }
}

function* tcpEndpoints(ruleset?: Ruleset): Generator<Backend> {
  ruleset?.state.indexAddresses();
  for (const { type, servicePort, selection } of ruleset?.frontends() ?? []) {
    // A port's other addresses have the same endpoints.
    if (type === "clusterIP" && servicePort.protocol === "tcp") yield* selection.serving;
  }
}
