/** Works out whether an outside client's packets come to this node, where its rules would apply. */
import { distinct, isAnnounced, isOurBalancer, type Service } from "../../model/mod.ts";
import type { Ruleset } from "../../nft/mod.ts";
import { describeVip, nameOf, type VipStatus } from "../../vip/status.ts";
import { listed } from "../words.ts";
import { isOwnAddress } from "./client.ts";
import type { Connection, Machine, Verdict } from "./types.ts";

type Ending = Pick<Verdict, "outcome" | "summary" | "fix">;

/** `here` is what this node's rules would do. It stands unless the packets do not come here. */
export function onArrival(
  ruleset: Ruleset,
  service: Service,
  { address }: Connection,
  here: Verdict,
  machine: Machine,
): Verdict {
  if (here.service !== undefined && here.service !== service.key) {
    const summary = `${here.service} has this address and port, so the client goes there instead.`;
    const fix = `Give ${service.key} another address or port.`;
    return { ...here, outcome: "unreachable", summary, fix };
  }
  // Source ranges and a missing port stop the client before any endpoint, and on every node alike.
  if (!here.endpoints.length && here.outcome !== "refused") return here;
  if (!service.loadBalancerIPs?.includes(address)) return here;
  const vip = machine.announced?.find((each) => each.address === address);
  const ending = vip
    ? atVip(ruleset, vip, here)
    : atBalancer(ruleset, service, address, here, machine);
  return { ...here, ...ending };
}

function atVip({ context, state }: Ruleset, vip: VipStatus, here: Verdict): Ending | undefined {
  const { address, holder, problem } = vip;
  const summary = `${describeVip(vip)}.`;
  const unreachable = (fix?: string): Ending => ({ outcome: "unreachable", summary, fix });
  switch (vip.state) {
    case "held":
      return undefined;
    case "standby":
      if (!here.endpoints.length) return undefined;
      return elsewhere(
        `${describeVip(vip)}, so the client goes there.`,
        holder ? nameOf(holder) : "the active node",
      );
    case "electing":
      return unreachable("Run this again in a moment. If it lasts, see edgeproxy status.");
    case "unheld":
      return unreachable(here.fix ?? "See edgeproxy status on each node.");
    case "blocked": {
      // A node's own address is never announced, but it does lead to that node's rules.
      if (context.lan?.own.includes(address)) return undefined;
      const owner = state.nodes.values().find(({ addresses }) => addresses.includes(address));
      if (owner) return elsewhere(`${address} is the address of ${owner.key}.`, owner.key);
      const fix = problem && `${problem.message}.`;
      if (problem?.reason === "AddressInUse") return unreachable(fix);
      return elsewhere(summary, "the node that is active for it, if one is");
    }
  }
}

/** For an address whose election this node takes no part in, or cannot see without its agent. */
function atBalancer(
  { context }: Ruleset,
  service: Service,
  address: string,
  { outcome, endpoints }: Verdict,
  machine: Machine,
): Ending | undefined {
  const { lan } = context;
  const isVip = isAnnounced(service, address, lan);
  if (outcome === "refused" || !isVip && isOwnAddress(address, context, machine)) return undefined;
  // Without an agent, the settings may lack --announce only because the command was not given it.
  const isKnown = lan !== undefined || machine.hasAgent;
  if (!isVip && isKnown && isOurBalancer(service.balancer, lan?.takesClassless ?? false)) {
    const why = lan ? "it is in no subnet that it may announce in" : "it runs without --announce";
    return elsewhere(
      `This node does not announce ${address}, as ${why}. The client needs another node to do so.`,
      "a node that announces it, if one does",
    );
  }
  if (outcome !== "dropped") return undefined;
  const nodes = distinct(
    endpoints.flatMap(({ node, reason }) => node && reason === "not local" ? [node] : []),
  );
  if (!nodes.length) return undefined;
  return elsewhere(
    "This node would drop it, so the load balancer must send it to a node with an endpoint.",
    `${nodes.length > 1 ? "one of " : ""}${listed(nodes, 3)}`,
  );
}

function elsewhere(summary: string, where: string): Ending {
  return { outcome: "elsewhere", summary, fix: `Run this command on ${where}.` };
}
