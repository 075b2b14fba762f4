import { holdLocalPods, NO_OVERRIDES, type Overrides } from "../../rules/select/mod.ts";
import type { NodeFacts, Overrider } from "./overrider.ts";

/** Holds this node's pods back from a reboot until the source has confirmed their addresses. */
export class RebootHold implements Overrider {
  #last?: { readonly facts: NodeFacts; readonly held: Overrides };

  overrides(facts: NodeFacts): Overrides {
    const { rebooted, settings, state, context, host } = facts;
    if (!rebooted || settings.savedState.trustPodAddresses) this.#last = undefined;
    else if (this.#last?.facts !== facts) {
      this.#last = { facts, held: holdLocalPods(state, context, host) };
    }
    return this.#last?.held ?? NO_OVERRIDES;
  }
}
