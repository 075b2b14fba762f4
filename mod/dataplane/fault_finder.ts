/** Whose rules the kernel refuses. The refused command says, and a dry run of those alone confirms. */
import { Users } from "../../rules/inspect/users.ts";
import {
  type ClusterObject,
  ClusterState,
  distinct,
  type NodeContext,
} from "../../rules/model/mod.ts";
import type { Command } from "../../rules/nft/json.ts";
import { elementKey, Ruleset, wholeRuleset } from "../../rules/nft/mod.ts";
import type { Refusal } from "../kernel/nftables/refusal.ts";
import type { Dataplane } from "./dataplane.ts";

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

/** Undefined where the refusal came of what the kernel held, and not of what it was given. */
export async function findFault(
  dataplane: Dataplane,
  ruleset: Ruleset,
  { command }: Refusal,
): Promise<Fault | undefined> {
  const { state, context } = ruleset;
  const refusal = (objects: readonly ClusterObject[]): Promise<Refusal | undefined> =>
    repeatedRefusal(dataplane, objects, context);

  const base = await refusal([]);
  if (base?.isShortage) throw base;
  if (base) return { in: "base", message: base.message };
  if (context.affinity && await refusal(SMALLEST_STICKY_SERVICE)) return { in: "affinity" };

  const messages = new Map<string, string>();
  for (const key of command ? servicesNeeding(command, ruleset) : []) {
    const error = await refusal(objectsOf(key, state));
    if (error) messages.set(key, error.message);
  }
  return messages.size ? { in: "services", messages } : undefined;
}

/** None for what every packet needs, or for a command that takes something away. */
function servicesNeeding(command: Command, ruleset: Ruleset): readonly string[] {
  if (!("add" in command)) return [];
  const { add } = command;
  const table = ruleset.table(Object.values(add)[0].family);
  if (!table || "table" in add) return [];
  const users = new Users(table, ruleset.context);
  if ("element" in add) {
    const { name: set, elem } = add.element;
    return distinct(elem.flatMap((item) => users.ofElement({ set, key: elementKey(item) })));
  }
  const services = "rule" in add
    ? users.ofChain(add.rule.chain)
    : "chain" in add
    ? users.ofChain(add.chain.name)
    : users.ofSet(("set" in add ? add.set : add.map).name);
  return services === "all" ? [] : services;
}

/** Those of the left-out Services that the kernel would take now. */
export async function findMended(
  dataplane: Dataplane,
  { state, context, leftOut }: Ruleset,
): Promise<string[]> {
  const mended: string[] = [];
  for (const key of leftOut.keys()) {
    if (!await repeatedRefusal(dataplane, objectsOf(key, state), context)) mended.push(key);
  }
  return mended;
}

export async function takesAffinity(dataplane: Dataplane, { context }: Ruleset): Promise<boolean> {
  return !await repeatedRefusal(dataplane, SMALLEST_STICKY_SERVICE, { ...context, affinity: true });
}

function objectsOf(key: string, state: ClusterState): ClusterObject[] {
  const service = state.services.get(key);
  return service ? [service, ...state.slicesOf(key)] : [];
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
