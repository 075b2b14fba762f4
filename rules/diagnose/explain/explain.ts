/** A connection's first packet, followed through the rules in the order of hooks.ts. */
import { familyOf, isLoopback, LOOPBACK } from "../../model/mod.ts";
import type { Ruleset } from "../../nft/mod.ts";
import { frontendId } from "../../select/mod.ts";
import { describeVip } from "../../vip/status.ts";
import type { NoAnswer } from "../words.ts";
import { type Client, identifyClient } from "./client.ts";
import { throughFrontend, throughRelay } from "./frontend.ts";
import { aim, type TraceQuestion } from "./target.ts";
import type { Connection, Machine, Step, Trace, Verdict } from "./types.ts";
import { clusterIpOwner, unserved, unservedLoopback } from "./unserved.ts";

export function explain(
  ruleset: Ruleset,
  question: TraceQuestion,
  machine: Machine = {},
): Trace | NoAnswer {
  const aimed = aim(ruleset, question);
  if ("error" in aimed) return aimed;
  const { connection } = aimed;
  const client = identifyClient(connection, ruleset.context, machine);
  const verdict = follow(ruleset, connection, client, machine);
  const steps: Step[] = [
    ...aimed.steps,
    { topic: "client", text: client.text },
    ...holderSteps(connection, client, machine),
    ...verdict.steps,
  ];
  return { connection, client: kindOf(client), source: client.address, ...verdict, steps };
}

function kindOf({ isNode, passesForPod, podsAreKnown }: Client): Trace["client"] {
  if (isNode) return "node";
  return passesForPod ? "pod" : podsAreKnown ? "outside" : undefined;
}

/** The node and its pods meet its own rules, whoever holds the address. */
function holderSteps({ address }: Connection, client: Client, { announced }: Machine): Step[] {
  const announcement = announced?.find((each) => each.address === address);
  if (!announcement) return [];
  const { state, problem } = announcement;
  const isElsewhere = state !== "held" && !client.isNode && !client.passesForPod;
  const sentences = [
    describeVip(announcement),
    problem?.message,
    isElsewhere && "So clients on the LAN do not come to this node. What follows holds if one does",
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

  // A cluster IP never gets as far as the NodePorts' map.
  const frontend = clusterIpOwner(ruleset, address)
    ? claims?.winner(frontendId(address, protocol, port))
    : ruleset.find(address, protocol, port, (each) => machine.routeTo?.(each)?.own === true);
  if (client.isNode && machine.routeTo && !machine.routeTo(address)) {
    return {
      service: frontend?.service.key,
      steps: [],
      endpoints: [],
      outcome: "unreachable",
      summary:
        `This node has no route to ${address}, so its own connections fail before they meet any rule.`,
      fix:
        "Add a default route, or one for the Service range on any interface. edgeproxy doctor gives the command.",
    };
  }
  return frontend
    ? throughFrontend(ruleset, frontend, client, machine)
    : unserved(ruleset, connection, machine);
}
