import { type Delivery, sameJson } from "../../rules/model/mod.ts";
import { NO_OVERRIDES, type Overrides } from "../../rules/select/mod.ts";
import type { PodAddressSettings, Settings } from "../config/settings.ts";
import type { Handler } from "../serve/http.ts";
import type { NodeFacts, Overridden, Overrider } from "./overrider.ts";
import type { PodFinder } from "./pods/pod_finder.ts";

/** Finds the site's pods while `--pod-addresses` is set, and loads the code no sooner. */
export class PodAddresses implements Overrider {
  #settings?: PodAddressSettings;
  #finder?: PodFinder;

  constructor(private readonly agent: Overridden, private readonly changed: () => void) {}

  get answerPods(): Handler | undefined {
    return this.#finder?.answer;
  }

  prepare({ podAddresses }: Settings): Promise<void> | undefined {
    if (sameJson(podAddresses, this.#settings)) return;
    this.close();
    this.#settings = podAddresses;
    return podAddresses && this.#start(podAddresses);
  }

  settle(): Promise<void> | undefined {
    return this.#finder?.settle();
  }

  overrides(facts: NodeFacts, news: Delivery, earlier: Overrides): Overrides {
    this.prepare(facts.settings)?.then(this.changed);
    return this.#finder?.overrides(facts, news, earlier) ?? NO_OVERRIDES;
  }

  concerns(): readonly string[] {
    return this.#finder?.concerns() ?? [];
  }

  close(): void {
    this.#finder?.close();
    this.#finder = this.#settings = undefined;
  }

  async #start(settings: PodAddressSettings): Promise<void> {
    const { PodFinder } = await import("./pods/pod_finder.ts");
    if (this.#settings === settings) {
      this.#finder = new PodFinder(settings, this.agent, this.changed);
    }
  }
}
