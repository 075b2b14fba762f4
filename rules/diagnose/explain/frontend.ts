/**
 * Traces a packet through one frontend, in the order of nft/render/frontend_rules.ts: source
 * ranges, traffic policy, then endpoints.
 */
import { cidrContains, distinct, FAMILY_NAMES, type NodeContext } from "../../model/mod.ts";
import { admitsOwnAddresses, type Ruleset, tokenMaker } from "../../nft/mod.ts";
import type { Frontend, FrontendType, Selection } from "../../select/mod.ts";
import {
  describeNearness,
  describeOverrides,
  fixForDownNodes,
  UNCONFIRMED_MESSAGES,
} from "../overridden.ts";
import { type EndpointUse, endpointUses } from "../service_reports.ts";
import { counted, FRONTEND_NAMES, listed, TIMES_OUT } from "../words.ts";
import type { Client } from "./client.ts";
import { masqueradeOf, sourceAt, sourceSteps } from "./source.ts";
import type { Machine, Step, TracedEndpoint, Verdict } from "./types.ts";

export function throughFrontend(
  ruleset: Ruleset,
  frontend: Frontend,
  client: Client,
  machine: Machine,
): Verdict {
  const { context } = ruleset;
  const service = frontend.service.key;
  const steps = [serviceStep(ruleset, frontend)];
  if (frontend.sourceRanges) {
    const [admitted, text] = admit(frontend, frontend.sourceRanges, client, context);
    steps.push({ topic: "ranges", text });
    const summary = `The source ranges do not admit it. ${TIMES_OUT}`;
    const who = client.address ?? "the client";
    const fix = `Add a range with ${who} to the loadBalancerSourceRanges of ${service}.`;
    if (!admitted) return { service, steps, endpoints: [], outcome: "dropped", summary, fix };
  }

  const [selection, text] = selectionFor(frontend, client);
  const chosen = selection.backends;
  steps.push({ topic: "policy", text }, ...selectionSteps(ruleset, frontend, selection));
  const uses = endpointUses(selection);
  if (!chosen.length) return { service, steps, ...withNoEndpoint(ruleset, frontend, uses) };

  const { tokens } = machine;
  const tokenOf = tokenMaker(frontend);
  const pinned = chosen.findIndex((backend) => tokens?.includes(tokenOf(backend)));
  const masquerade = masqueradeOf(frontend, client, context);
  const endpoints = uses.map((use, i): TracedEndpoint => {
    if (!use.inUse) return { ...use, share: 0 };
    const share = pinned < 0 ? 1 / chosen.length : Number(i === pinned);
    return { ...use, share, ...sourceAt(chosen[i], client, masquerade, context, machine) };
  });
  steps.push(
    ...affinitySteps(frontend, tokens && pinned >= 0),
    ...sourceSteps(masquerade, client, endpoints),
  );
  return { service, steps, endpoints, outcome: "forwarded", summary: destination(endpoints) };
}

export function throughRelay(ruleset: Ruleset, frontend: Frontend, { routeTo }: Machine): Verdict {
  const { selection: { backends }, service: { key: service } } = frontend;
  const steps = [
    serviceStep(ruleset, frontend),
    ...selectionSteps(ruleset, frontend, frontend.selection),
  ];
  const uses = endpointUses(frontend.selection);
  if (!backends.length) return { service, steps, ...withNoEndpoint(ruleset, frontend, uses) };

  const endpoints = uses.map((use): TracedEndpoint =>
    use.inUse
      ? { ...use, share: 1 / backends.length, sees: routeTo?.(use.address)?.source }
      : { ...use, share: 0 }
  );
  const text = "On localhost the agent itself accepts the connection, and opens one of its own " +
    "to the endpoint. So this works only while the agent runs.";
  steps.push(...affinitySteps(frontend), { topic: "source", text });
  return { service, steps, endpoints, outcome: "relayed", summary: destination(endpoints) };
}

function serviceStep(ruleset: Ruleset, frontend: Frontend): Step {
  const { service, servicePort: { name, port, protocol }, type, family } = frontend;
  const claims = ruleset.table(family)!.claims;
  const losers = distinct(claims.rivalsOf(service.key)).filter((rival) =>
    claims.conflictsOf(rival).some(({ winner }) => winner === frontend)
  );
  const conflict = ` Also claimed by ${listed(losers)}, but ` +
    (type === "clusterIP"
      ? "a cluster IP always wins."
      : "the oldest Service wins, and then the first by name.");
  const by = `by its ${FRONTEND_NAMES[type]}`;
  const text = `${service.key}, port ${port}/${protocol}${name && ` (${name})`}, ${by}.`;
  return { topic: "service", text: losers.length ? text + conflict : text };
}

function selectionSteps(ruleset: Ruleset, frontend: Frontend, selection: Selection): Step[] {
  const nearness = describeNearness(ruleset, frontend, selection);
  const overrides = describeOverrides(selection).join(" ");
  return [
    ...nearness ? [{ topic: "topology", text: nearness } as const] : [],
    ...overrides ? [{ topic: "overrides", text: overrides } as const] : [],
  ];
}

function admit(
  { family }: Frontend,
  ranges: readonly string[],
  { address, isNode }: Client,
  context: NodeContext,
): [admitted: boolean, why: string] {
  if (!ranges.length) {
    return [false, `There is no ${FAMILY_NAMES[family]} source range, so it is not admitted.`];
  }
  const range = ranges.find((each) => address ? cidrContains(each, address) : each.endsWith("/0"));
  if (range) return [true, `Admitted by ${range}.`];
  if (isNode && admitsOwnAddresses(ranges, context)) {
    return [
      true,
      "Admitted: the ranges contain the node's primary address, and so admit all of its addresses.",
    ];
  }
  return [false, `${address ?? "The node"} is not in ${listed(ranges)}.`];
}

function selectionFor(
  { type, selection, outsiderSelection }: Frontend,
  client: Client,
): [Selection, why: string] {
  const strictest = outsiderSelection ?? selection;
  const setting = `${policyField(type)} is ${strictest.policy}`;
  if (strictest.policy === "Cluster") return [strictest, `${setting}: endpoints on any node.`];
  return outsiderSelection && (client.isNode || client.countsAsPod)
    ? [selection, `${setting}, but that applies only to outside clients: endpoints on any node.`]
    : [strictest, `${setting}: only endpoints on this node.`];
}

function withNoEndpoint(
  { context }: Ruleset,
  { selection: { serving }, service, servicePort, family, type }: Frontend,
  uses: readonly EndpointUse[],
): Omit<Verdict, "steps"> {
  const endpoints = uses.map((use) => ({ ...use, share: 0 }));
  const { nodeName } = context.settings;
  const doubt = uses.find(({ reason }) => reason === "held back")?.doubt;
  const unconfirmed = doubt && UNCONFIRMED_MESSAGES[doubt];
  const tooFar = uses.some(({ reason }) => reason === "other site" || reason === "other node") &&
    `Run a ready pod of ${service.key} nearby, or allow more distant ones: ` +
      (service.topologyKeys ? "end its topology keys with *." : "unset --stay-on-site.");
  if (serving.length) {
    const field = policyField(type);
    const name = context.nodeExists
      ? ""
      : ` No Node is called ${nodeName}: check --hostname-override too.`;
    return {
      endpoints,
      outcome: "dropped",
      summary: `No endpoint on ${nodeName} can serve. ${TIMES_OUT}`,
      fix: unconfirmed ||
        `Run a ready pod of ${service.key} on this node, or set ${field} to Cluster.${name}`,
    };
  }
  const named = servicePort.name ? `named ${servicePort.name}` : "with no name";
  const port = `${servicePort.protocol.toUpperCase()} port ${named}`;
  return {
    endpoints,
    outcome: "refused",
    summary: uses.length
      ? "None of its endpoints can serve."
      : `It has no ${FAMILY_NAMES[family]} endpoint for this port.`,
    fix: unconfirmed || fixForDownNodes(uses) || tooFar ||
      (uses.length
        ? `Find out why the pods of ${service.key} are not ready.`
        : `Check that the selector of ${service.key} matches running pods, and that its EndpointSlices have a ${port}.`),
  };
}

/** `isPinned` says whether the client has an affinity entry, if that can be read. */
function affinitySteps({ service, affinitySeconds }: Frontend, isPinned?: boolean): Step[] {
  if (!service.affinitySeconds) return [];
  const rule =
    `A client keeps its endpoint until it has made no connection for ${affinitySeconds}s.`;
  const text = !affinitySeconds
    ? "The Service asks for ClientIP affinity, but this kernel refuses its rules."
    : isPinned === undefined
    ? `${rule} The shares are for a client that has none yet.`
    : `${rule} This client has ${isPinned ? "one" : "none yet"}.`;
  return [{ topic: "affinity", text }];
}

function destination(endpoints: readonly TracedEndpoint[]): string {
  const receiving = endpoints.filter(({ share }) => share > 0);
  const where = receiving.length > 1
    ? `one of ${counted(receiving.length, "endpoint")}, at random`
    : "one endpoint";
  const lastResort = receiving.every(({ reason }) => reason)
    ? " No endpoint is healthy, so this is the last resort."
    : "";
  return `It goes to ${where}.${lastResort}`;
}

function policyField(type: FrontendType): string {
  return `${type === "clusterIP" ? "internal" : "external"}TrafficPolicy`;
}
