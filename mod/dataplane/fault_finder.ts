/**
 * Finds out whose rules the kernel refuses. The refused command points to a Service, and a dry run
 * of that Service alone confirms it.
 */
import { Dependents } from "../../rules/diagnose/dependents.ts";
import { type ClusterObject, ClusterState, type NodeContext } from "../../rules/model/mod.ts";
import type { Command } from "../../rules/nft/json.ts";
import {
  commandsOf,
  deleteTable,
  elementKey,
  reconcile,
  Ruleset,
  wholeRuleset,
} from "../../rules/nft/mod.ts";
import { needsLargePick } from "../../rules/nft/render/large_pick.ts";
import type { Refusal } from "../linux/nftables/refusal.ts";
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
  /** The kernel refuses the rules even with no Service in them. */
  | { readonly in: "base"; readonly message: string }
  | { readonly in: "affinity" }
  | { readonly in: "services"; readonly messages: ReadonlyMap<string, string> };

/** Returns undefined if the kernel's existing tables caused the refusal, not the new rules. */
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
  for (const key of await servicesNeeding(command, ruleset, dataplane)) {
    const error = await refusal(objectsOf(key, state));
    if (error) messages.set(key, error.message);
  }
  return messages.size ? { in: "services", messages } : undefined;
}

/**
 * Returns the Services that need what the refused command adds. There are none for a command that
 * deletes or flushes, or that adds a part which all packets pass, such as a base chain.
 */
async function servicesNeeding(
  command: Command | undefined,
  ruleset: Ruleset,
  dataplane: Dataplane,
): Promise<readonly string[]> {
  // No command is named when the batch is too large, so the large Services are the suspects.
  if (!command) {
    const large = ruleset.frontends().filter((each) => needsLargePick(each, each.selection));
    return [...new Set(large.map(({ service }) => service.key))];
  }
  const add = "add" in command && command.add;
  const table = add && ruleset.table(Object.values(add)[0].family);
  if (!table || "table" in add) return [];
  const users = new Dependents(table, ruleset.context);
  if ("element" in add) {
    // One command has many Services' elements. Send one command for each, to see which is refused.
    const { elem, ...set } = add.element;
    const singles = elem.map((each) => ({ add: { element: { ...set, elem: [each] } } }));
    const empty = commandsOf({ ...reconcile(table, undefined), add: [] });
    const refusal = await dataplane.check([...deleteTable(table.family), ...empty, ...singles]);
    const refused = singles.findIndex((each) => each === refusal?.command);
    return refused < 0 ? [] : users.ofElement({ set: set.name, key: elementKey(elem[refused]) });
  }
  const services = "rule" in add
    ? users.ofChain(add.rule.chain)
    : "chain" in add
    ? users.ofChain(add.chain.name)
    : users.ofSet(("set" in add ? add.set : add.map).name);
  return services === "all" ? [] : services;
}

/** Returns the left-out Services that the kernel would accept now. */
export async function findFixed(
  dataplane: Dataplane,
  { state, context, leftOut }: Ruleset,
): Promise<string[]> {
  const fixed: string[] = [];
  for (const key of leftOut.keys()) {
    if (!await repeatedRefusal(dataplane, objectsOf(key, state), context)) fixed.push(key);
  }
  return fixed;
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
  // A single refusal may be transient, so only two in a row count.
  return await dataplane.check(commands) && await dataplane.check(commands);
}
