/** Finding what the kernel refuses, by dry runs of ever smaller parts of the cluster. */
import { type ClusterObject, ClusterState, type NodeContext } from "../../rules/model/mod.ts";
import { Ruleset, wholeRuleset } from "../../rules/nft/mod.ts";
import { Refusal } from "../kernel/nftables/libnftables.ts";
import type { Dataplane } from "./dataplane.ts";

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
  dataplane: Dataplane,
  { state, context, leftOut }: Ruleset,
  suspects: Iterable<string>,
): Promise<Fault | undefined> {
  const refusal = (objects: readonly ClusterObject[]): Promise<Refusal | undefined> =>
    repeatedRefusal(dataplane, objects, context);
  async function* guilty(keys: string[]): AsyncGenerator<[string, string]> {
    if (keys.length <= SERVICES_A_TRIAL) {
      const error = keys.length ? await refusal(objectsOf(keys, state)) : undefined;
      if (!error) return;
      if (keys.length === 1) return yield [keys[0], error.message];
    }
    yield* guilty(keys.slice(0, keys.length >> 1));
    yield* guilty(keys.slice(keys.length >> 1));
  }

  const base = await refusal([]);
  if (base?.isShortage) throw base;
  if (base) return { in: "base", message: base.message };
  if (context.affinity && await refusal(SMALLEST_STICKY_SERVICE)) return { in: "affinity" };

  for (const candidates of [suspects, state.services.keys()]) {
    const keys = [...candidates].filter((key) => state.services.has(key) && !leftOut.has(key));
    const messages = new Map(await Array.fromAsync(guilty(keys)));
    if (messages.size) return { in: "services", messages };
  }
}

/** Those of the left-out Services that the kernel would take now. */
export async function findMended(
  dataplane: Dataplane,
  { state, context, leftOut }: Ruleset,
): Promise<string[]> {
  const mended: string[] = [];
  for (const key of leftOut.keys()) {
    if (!await repeatedRefusal(dataplane, objectsOf([key], state), context)) mended.push(key);
  }
  return mended;
}

export async function takesAffinity(dataplane: Dataplane, { context }: Ruleset): Promise<boolean> {
  return !await repeatedRefusal(dataplane, SMALLEST_STICKY_SERVICE, { ...context, affinity: true });
}

function objectsOf(keys: readonly string[], state: ClusterState): ClusterObject[] {
  return keys.flatMap((key) => {
    const service = state.services.get(key);
    return service ? [service, ...state.slicesOf(key)] : [];
  });
}

async function repeatedRefusal(
  dataplane: Dataplane,
  objects: readonly ClusterObject[],
  context: NodeContext,
): Promise<Refusal | undefined> {
  const commands = wholeRuleset(new Ruleset(new ClusterState(objects), context));
  // One refusal may be chance.
  return await dataplane.check(commands) && await dataplane.check(commands);
}
