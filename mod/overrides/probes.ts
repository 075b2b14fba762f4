import type { Ruleset } from "../../rules/nft/ruleset.ts";
import type { Backend } from "../../rules/select/backends.ts";
import type { Overrides } from "../../rules/select/overrides.ts";
import type { Inspectable } from "../inspect/view.ts";

/** Runs the probes while `--offline-probes` is on, and loads them no sooner. */
export class OfflineProbes {
  readonly #agent: Inspectable;
  readonly #onChange: (overrides: Overrides) => void;
  #running?: AbortController;

  constructor(agent: Inspectable, onChange: (overrides: Overrides) => void) {
    this.#agent = agent;
    this.#onChange = onChange;
  }

  async setEnabled(enabled: boolean): Promise<void> {
    if (enabled === (this.#running !== undefined)) return;
    this.#running?.abort();
    const running = this.#running = enabled ? new AbortController() : undefined;
    if (!running) return;
    const { Probes } = await import("./prober.ts");
    await new Probes({
      endpoints: () => tcpEndpoints(this.#agent.view().ruleset),
      isOffline: () => !this.#agent.view().source?.connected,
      onChange: this.#onChange,
    }).run(running.signal);
  }
}

function* tcpEndpoints(ruleset?: Ruleset): Generator<Backend> {
  ruleset?.state.indexAddresses();
  for (const { type, servicePort, selection } of ruleset?.frontends() ?? []) {
    // A port's other addresses have the same endpoints.
    if (type === "clusterIP" && servicePort.protocol === "tcp") yield* selection.serving;
  }
}
