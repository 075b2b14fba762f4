import { type Delivery, NO_CHANGES } from "../../rules/model/mod.ts";
import { mergeOverrides, NO_OVERRIDES, type Overrides } from "../../rules/select/mod.ts";
import type { Settings } from "../config/settings.ts";
import type { NodeFacts, Observer, Overrider } from "../feature/observer.ts";

interface Merge {
  readonly earlier: Overrides;
  readonly own: Overrides;
  readonly merged: Overrides;
}

/** Runs the overriders in order, and merges their results. */
export class OverrideStage {
  #overriders: readonly Overrider[] = [];
  /**
   * The last merge for each overrider, so that a commit in which none has changed costs nothing.
   */
  readonly #merges: Merge[] = [];

  use(observers: readonly (Observer | Overrider)[]): void {
    this.#overriders = observers.filter((each) => "overrides" in each);
  }

  /**
   * `saved` returns the facts if the first commit will be from saved state. This then resolves to
   * the overrides as they were before the overriders settled.
   */
  async prepare(settings: Settings, saved: () => NodeFacts | undefined): Promise<Overrides> {
    for (const each of this.#overriders) each.prepare?.(settings);
    const facts = saved();
    if (!facts) return NO_OVERRIDES;
    const inherited = this.current(facts, NO_CHANGES);
    await Promise.all(this.#overriders.map((each) => each.settle?.()));
    return inherited;
  }

  current(facts: NodeFacts, delivery: Delivery): Overrides {
    return this.#overriders.reduce((earlier, overrider, i) => {
      const [own, last] = [overrider.overrides(facts, delivery, earlier), this.#merges[i]];
      if (last?.earlier === earlier && last.own === own) return last.merged;
      return (this.#merges[i] = { earlier, own, merged: mergeOverrides([earlier, own]) }).merged;
    }, NO_OVERRIDES);
  }
}
