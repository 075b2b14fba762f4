/** Finding what the kernel refuses, by dry runs of ever smaller parts of the cluster. */
import { ClusterState } from "../../rules/cluster_state.ts";
import type { ClusterObject } from "../../rules/model.ts";
import { wholeRuleset } from "../../rules/reconcile.ts";
import { Ruleset } from "../../rules/ruleset.ts";
import { NftError, type Transactions } from "../kernel/libnftables.ts";

const SERVICES_A_TRIAL = 200;

const ports = [{ name: "", protocol: "tcp", port: 80 }] as const;
const SMALLEST_STICKY_SERVICE: readonly ClusterObject[] = [
  { kind: "Service", key: "s", created: 0, clusterIPs: ["192.0.2.1"], ports, affinitySeconds: 1 },
  {
    kind: "EndpointSlice",
    key: "s",
    service: "s",
    family: "ip",
    ports,
    endpoints: [{ address: "192.0.2.2", state: "ready" }],
  },
];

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
  async function refusal(objects: readonly ClusterObject[]): Promise<string | undefined> {
    try {
      await nft.check(wholeRuleset(new Ruleset(new ClusterState(objects), context)));
    } catch (error) {
      if (error instanceof NftError) return error.message;
      throw error;
    }
  }
  async function* guilty(keys: string[]): AsyncGenerator<[string, string]> {
    if (keys.length <= SERVICES_A_TRIAL) {
      const objects = keys.flatMap((key) => [state.services.get(key)!, ...state.slicesOf(key)]);
      const message = keys.length ? await refusal(objects) : undefined;
      if (message === undefined) return;
      if (keys.length === 1) return yield [keys[0], message];
    }
    yield* guilty(keys.slice(0, keys.length >> 1));
    yield* guilty(keys.slice(keys.length >> 1));
  }

  const message = await refusal([]);
  if (message !== undefined) return { in: "base", message };
  if (context.affinity && await refusal(SMALLEST_STICKY_SERVICE)) return { in: "affinity" };

  for (const candidates of [suspects, state.services.keys()]) {
    const keys = [...candidates].filter((key) => state.services.has(key) && !leftOut.has(key));
    const messages = new Map(await Array.fromAsync(guilty(keys)));
    if (messages.size) return { in: "services", messages };
  }
}
