import type { Ruleset } from "../../rules/nft/mod.ts";
import type { Frontend } from "../../rules/select/mod.ts";
import type { Dataplane } from "../dataplane/dataplane.ts";
import type { Committed } from "../dataplane/reconciler.ts";
import { LocalhostRelay } from "./relay.ts";

/** Keeps the relay for NodePorts on localhost in step with the rules. */
export class Relay {
  readonly #relay: LocalhostRelay;
  readonly #relayed = new Map<string, Frontend>();

  constructor(dataplane: Dataplane) {
    this.#relay = new LocalhostRelay((client) =>
      dataplane.originalPort(client.localAddr, client.remoteAddr)
    );
  }

  committed({ scope, changes, ruleset }: Committed): void {
    this.#relay.listenOn(ruleset.context.settings.relayPort);
    const touched = scope === "partial"
      ? changes.map(({ before, after }) => (after ?? before)!)
      : [...this.#relayed.values(), ...ruleset.frontends()];
    for (const frontend of touched) this.#update(frontend, ruleset);
  }

  close(): void {
    this.#relay.close();
  }

  #update({ id, type, family, port, servicePort }: Frontend, ruleset: Ruleset): void {
    if (type !== "nodePort" || servicePort.protocol !== "tcp") return;
    const isOn = ruleset.context.settings.nodePortAddresses.localhost;
    const frontend = isOn ? ruleset.table(family)?.claims.winner(id) : undefined;
    if (frontend) this.#relayed.set(`${family} ${id}`, frontend);
    else this.#relayed.delete(`${family} ${id}`);
    const { selection, affinitySeconds } = frontend ?? {};
    this.#relay.set(family, port, selection && { endpoints: selection.backends, affinitySeconds });
  }
}
