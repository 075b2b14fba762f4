import { type NodeContext, sameJson } from "../../rules/model/mod.ts";
import { Ruleset, type RulesetUpdate } from "../../rules/nft/mod.ts";
import { hasVipPreference } from "../../rules/select/mod.ts";
import type { Dataplane } from "./dataplane.ts";
import { type Fault, findFixed, takesAffinity } from "./fault_finder.ts";

/** Everything that a ruleset is rendered from. */
export type Inputs = Pick<Ruleset, "state" | "context" | "overrides">;

/** Keeps the desired ruleset up to date, leaving out the rules that the kernel has refused. */
export class Desired {
  ruleset?: Ruleset;
  /** The kernel's error message for each Service that is left out. */
  readonly leftOut = new Map<string, string>();
  #affinityRefused = false;
  /** Services that were left out, and that the next commit includes again. */
  #readmitted: string[] = [];
  /** Rendering threw, so the ruleset lacks changes that the state will not report again. */
  #isIncomplete = false;

  get hasRefusals(): boolean {
    return this.#affinityRefused || this.leftOut.size > 0;
  }

  /** Returns the incremental edits, or undefined if the whole ruleset was rendered again. */
  update(inputs: Inputs): RulesetUpdate | undefined {
    let changed = inputs.state.takeChangedServices((each) =>
      hasVipPreference(each, inputs.context)
    );
    if (this.#readmitted.length) changed = changed.union(new Set(this.#readmitted.splice(0)));
    for (const key of changed) this.leftOut.delete(key);

    const { ruleset } = this;
    const canUpdate = !this.#isIncomplete && ruleset?.state === inputs.state &&
      sameJson(ruleset.context, this.#contextOf(inputs));
    if (canUpdate) return this.#render(() => ruleset.update(changed, inputs.overrides));
    this.#rebuild(inputs);
  }

  leaveOut(fault: Exclude<Fault, { in: "base" }>): void {
    if (fault.in === "affinity") this.#affinityRefused = true;
    else for (const [key, message] of fault.messages) this.leftOut.set(key, message);
    this.#rebuild(this.ruleset!);
  }

  /** Retries the refused rules in dry runs. Returns true if the next commit can restore some. */
  async reconsider(dataplane: Dataplane): Promise<boolean> {
    this.#readmitted = await findFixed(dataplane, this.ruleset!);
    const affinityIsBack = this.#affinityRefused && await takesAffinity(dataplane, this.ruleset!);
    if (affinityIsBack) this.#affinityRefused = false;
    return affinityIsBack || this.#readmitted.length > 0;
  }

  #rebuild(inputs: Inputs): void {
    this.ruleset = this.#render(() =>
      new Ruleset(inputs.state, this.#contextOf(inputs), inputs.overrides, this.leftOut)
    );
  }

  #render<Result>(render: () => Result): Result {
    this.#isIncomplete = true;
    const result = render();
    this.#isIncomplete = false;
    return result;
  }

  #contextOf({ context }: Inputs): NodeContext {
    return this.#affinityRefused ? { ...context, affinity: false } : context;
  }
}
