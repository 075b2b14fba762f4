/** Finding what the kernel refuses, by dry runs of ever smaller parts of the cluster. */
import { ClusterState } from "../../rules/cluster_state.ts";
import type { NodeContext } from "../../rules/node_context.ts";
import { wholeRuleset } from "../../rules/reconcile.ts";
import { Ruleset } from "../../rules/ruleset.ts";
import { NftError, type Transactions } from "../kernel/libnftables.ts";

const SERVICES_A_TRIAL = 200;

export type Fault =
  /** Even with no Service at all. */
  | { readonly in: "base"; readonly message: string }
  | { readonly in: "affinity" }
  | { readonly in: "services"; readonly messages: ReadonlyMap<string, string> };

/** Undefined where every Service loads. The `suspects` are tried first, and alone if guilty. */
export async function findFault(
  nft: Transactions,
  { state, context }: Ruleset,
  suspects: Iterable<string>,
  leftOut: ReadonlyMap<string, string>,
): Promise<Fault | undefined> {
  const refusal = async (
    keys: string[],
    on: NodeContext = context,
  ): Promise<string | undefined> => {
    const part = keys.flatMap((key) => [state.services.get(key)!, ...state.slicesOf(key)]);
    try {
      await nft.check(wholeRuleset(new Ruleset(new ClusterState(part), on)));
    } catch (error) {
      if (error instanceof NftError) return error.message;
      throw error;
    }
  };
  async function* guilty(keys: string[]): AsyncGenerator<[string, string]> {
    const message = keys.length > SERVICES_A_TRIAL ? "untried" : await refusal(keys);
    if (message === undefined) return;
    if (keys.length === 1) return yield [keys[0], message];
    yield* guilty(keys.slice(0, keys.length >> 1));
    yield* guilty(keys.slice(keys.length >> 1));
  }

  const message = await refusal([]);
  if (message !== undefined) return { in: "base", message };

  const messages = new Map<string, string>();
  for (const candidates of [suspects, state.services.keys()]) {
    const keys = [...candidates].filter((key) => state.services.has(key) && !leftOut.has(key));
    for await (const [key, message] of keys.length ? guilty(keys) : []) {
      const isSticky = context.affinity && state.services.get(key)?.affinitySeconds;
      if (isSticky && !await refusal([key], { ...context, affinity: false })) {
        return { in: "affinity" };
      }
      messages.set(key, message);
    }
    if (messages.size) return { in: "services", messages };
  }
}
