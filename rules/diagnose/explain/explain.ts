/** Follows a connection's first packet in the order of rules/nft/render/base_chains.ts. */
import { familyOf, isLoopback, LOOPBACK } from "../../model/mod.ts";
import type { Ruleset } from "../../nft/mod.ts";
import { frontendId } from "../../select/mod.ts";
import { describeVip } from "../../vip/status.ts";
import type { NoAnswer } from "../words.ts";
import { onArrival } from "./arrival.ts";
import { type Client, identifyClient } from "./client.ts";
import { resolverSteps, throughFallback } from "./dns.ts";
import { throughFrontend, throughRelay } from "./frontend.ts";
import { resolveTarget } from "./target.ts";
import type { Connection, Machine, Step, Trace, TraceQuestion, Verdict } from "./types.ts";
import { clusterIpOwner, unserved, unservedLoopback } from "./unserved.ts";

export function explain(
  ruleset: Ruleset,
  question: TraceQuestion,
  machine: Machine = {},
): Trace | NoAnswer {
  const target = resolveTarget(ruleset, question, machine);
  if ("error" in target) return target;
  const { connection, fromOutside, closed } = target;
  const client = identifyClient(connection, ruleset.context, machine);
  const here = closed ?? follow(ruleset, connection, client, machine);
  const verdict = fromOutside && !closed
    ? onArrival(ruleset, fromOutside, connection, here, machine)
    : here;
  // Only a name has steps of its own, and an outside client does not look it up in the cluster's
  // DNS. The fallback's verdict says the same for the DNS Service.
  const usesDns = target.steps.length && !fromOutside && verdict.steps[0]?.topic !== "resolver";
  const steps: Step[] = [
    ...target.steps,
    ...usesDns ? resolverSteps(machine) : [],
    { topic: "client", text: client.text },
    ...vipSteps(connection, client, machine),
    ...verdict.steps,
  ];
  const clientFails = fromOutside &&
    !["forwarded", "relayed", "elsewhere"].includes(verdict.outcome);
  return {
    connection,
    client: kindOf(client),
    source: client.address,
    ...verdict,
    steps,
    clientFails,
  };
}

function kindOf({ isNode, countsAsPod, podsAreKnown }: Client): Trace["client"] {
  if (isNode) return "node";
  return countsAsPod ? "pod" : podsAreKnown ? "outside" : undefined;
}

/**
 * Says which node is active for a VIP. That matters only to outside clients: the node and its pods
 * always pass this node's rules.
 */
function vipSteps({ address }: Connection, client: Client, { announced }: Machine): Step[] {
  const vip = announced?.find((each) => each.address === address);
  if (!vip) return [];
  const { state, problem } = vip;
  const isElsewhere = state !== "held" && !client.isNode && !client.countsAsPod;
  const sentences = [
    describeVip(vip),
    problem?.message,
    isElsewhere &&
    "Clients on the LAN therefore do not reach this node. The rest applies if one does",
  ];
  return [{ topic: "holder", text: `${sentences.filter(Boolean).join(". ")}.` }];
}

function follow(
  ruleset: Ruleset,
  connection: Connection,
  client: Client,
  machine: Machine,
): Verdict {
  const { address, protocol, port } = connection;
  const claims = ruleset.table(familyOf(address))?.claims;
  if (isLoopback(address)) {
    const nodePort = claims?.winner(frontendId(undefined, protocol, port));
    const relayed = nodePort && client.isNode && protocol === "tcp" &&
      address === LOOPBACK[familyOf(address)] &&
      ruleset.context.settings.nodePortAddresses.localhost;
    return relayed
      ? throughRelay(ruleset, nodePort, machine)
      : unservedLoopback(connection, client, nodePort);
  }

  const isOwn = (each: string): boolean => machine.routeTo?.(each)?.own === true;
  // A packet to a cluster IP never reaches the NodePort map, so that map is not searched for one.
  const frontend = clusterIpOwner(ruleset, address)
    ? claims?.winner(frontendId(address, protocol, port))
    : ruleset.find(address, protocol, port, isOwn);
  if (client.isNode && machine.routeTo && !machine.routeTo(address)) {
    return {
      service: frontend?.service.key,
      steps: [],
      endpoints: [],
      outcome: "unreachable",
      summary:
        `This node has no route to ${address}, so its own connections fail before they reach any rule.`,
      fix:
        "Add a default route, or one for the Service range on any interface. edgeproxy doctor gives the command.",
    };
  }
  return throughFallback(connection, client, machine) ??
    (frontend
      ? throughFrontend(ruleset, frontend, client, machine)
      : unserved(ruleset, connection, machine));
}
