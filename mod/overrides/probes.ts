import { joinHostPort } from "../../rules/model/mod.ts";
import type { Ruleset } from "../../rules/nft/mod.ts";
import {
  backendsInUse,
  NO_OVERRIDES,
  type Overrides,
  withdrawnFrom,
  withOwnBackends,
} from "../../rules/select/mod.ts";
import type { Inspectable } from "../inspect/view.ts";
import { log } from "../log/mod.ts";
import type { NodeFacts, Overrider } from "./overrider.ts";
import type { ProbeTarget } from "./probe_schedule.ts";

/** Runs the probes while `--offline-probes` is on, and loads them no sooner. */
export class OfflineProbes implements Overrider {
  #running?: { readonly stop: AbortController; verdicts: Overrides };

  constructor(private readonly agent: Inspectable, private readonly changed: () => void) {}

  overrides({ settings }: NodeFacts): Overrides {
    if (!settings.offlineProbes) this.close();
    else if (!this.#running) this.#run();
    return this.#running?.verdicts ?? NO_OVERRIDES;
  }

  close(): void {
    this.#running?.stop.abort();
    this.#running = undefined;
  }

  async #run(): Promise<void> {
    const running = this.#running = { stop: new AbortController(), verdicts: NO_OVERRIDES };
    const { Prober } = await import("./prober.ts");
    const hasNoCluster = (): boolean => this.agent.view().settings.manifests !== undefined;
    await new Prober({
      endpoints: () => tcpEndpoints(this.agent.view().ruleset, hasNoCluster()),
      isOffline: () => {
        const { source, basis } = this.agent.view();
        return hasNoCluster() || !source?.connected || basis !== "source";
      },
      onChange: (verdicts) => {
        if (running.stop.signal.aborted) return;
        logNews(running.verdicts, verdicts);
        running.verdicts = verdicts;
        this.changed();
      },
    }).run(running.stop.signal);
  }
}

/** Those in use, and those that an answer would put back in use. */
function* tcpEndpoints(
  ruleset: Ruleset | undefined,
  hasNoCluster: boolean,
): Generator<ProbeTarget> {
  ruleset?.state.indexAddresses();
  for (const frontend of withOwnBackends(ruleset?.frontends() ?? [])) {
    if (frontend.servicePort.protocol !== "tcp") continue;
    const withdrawn = withdrawnFrom(frontend);
    // One that stands in for a dead tier has had no chance to answer, and may be as dead.
    const mustAnswer = hasNoCluster || withdrawn.length > 0;
    for (const { address, port, isHeld } of [...backendsInUse(frontend), ...withdrawn]) {
      if (!isHeld) yield { address, port, mustAnswer };
    }
  }
}

function logNews(before: Overrides, after: Overrides): void {
  const [was, is] = [before, after].map((verdicts) =>
    new Set(
      verdicts.entries().flatMap(([address, { deadPorts = [] }]) =>
        deadPorts.map((port) => joinHostPort(address, port))
      ),
    )
  );
  const [news, restored] = [[...is.difference(was)], was.difference(is).size];
  if (news.length) {
    const fields = { count: news.length, endpoints: news.slice(0, 10) };
    log.warn("Withdrawing endpoints that have stopped answering", fields);
  }
  if (restored) log.info("Withdrawn endpoints are restored", { count: restored });
}
