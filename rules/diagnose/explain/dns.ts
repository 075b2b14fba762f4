/** What `explain` says of names that only DNS serves, and of the DNS fallback. */
import { describeCause, DNS_PORT, type Member, membersOf, published } from "../../dns/mod.ts";
import { compareText, distinct, familyOf, type Service } from "../../model/mod.ts";
import type { Ruleset } from "../../nft/mod.ts";
import { choosePort } from "../names.ts";
import { listed, type NoAnswer, withPod } from "../words.ts";
import type { Client } from "./client.ts";
import type { Connection, Machine, ResolvedTarget, Step, TraceQuestion, Verdict } from "./types.ts";

/** A client connects straight to the address that DNS gives, so the trace follows the first. */
export function resolveMembers(
  { state, overrides }: Ruleset,
  service: Service,
  hostname: string | undefined,
  given: number | string | undefined,
  { from, protocol: asked }: TraceQuestion,
): ResolvedTarget | NoAnswer {
  const members = membersOf(service.key, state, overrides)
    .filter(({ label }) => hostname === undefined || label === hostname)
    .filter(({ address }) => from === "node" || familyOf(address) === familyOf(from))
    .sort((a, b) => compareText(familyOf(a.address), familyOf(b.address)));
  const answered = published(members, service);
  const isAnswered = new Set(answered);
  const leftOut = members.filter((each) => !isAnswered.has(each))
    .map((each) => `${nameOf(each)}: ${each.override ?? "not ready"}`);
  const absent = leftOut.length ? `Left out: ${listed(distinct(leftOut))}` : "";
  const what = hostname
    ? `The member ${hostname} of ${service.key}`
    : `The headless ${service.key}`;
  if (!answered.length) {
    return {
      error: `${what} has no address in DNS`,
      fix: absent || "No EndpointSlice lists one. See kubectl get endpointslices",
    };
  }

  const [{ address, ports }] = answered;
  const known = typeof given === "number" ? undefined : choosePort(ports, given, asked);
  const port = typeof given === "number" ? given : known?.port;
  if (!port) return { error: `${what} has no port ${given ?? "at all"}`, fix: "Give a number" };
  const text =
    `${what} resolves to ${listed(distinct(answered.map(nameOf)))}, with no cluster IP ` +
    `in between. ${absent && `${absent}. `}The rest is for ${address}.`;
  const protocol = asked ?? known?.protocol ?? "tcp";
  return { connection: { address, port, protocol, from }, steps: [{ topic: "target", text }] };
}

function nameOf({ address, endpoint }: Member): string {
  return withPod(address, endpoint.pod ?? endpoint.hostname);
}

/** For a target that was given by name. It says nothing while the cluster's DNS is well. */
export function resolverSteps({ dns }: Machine): Step[] {
  const { cause, error } = dns?.addresses.find(({ cause }) => cause) ?? {};
  if (!cause) return [];
  const outcome = error ?? "edgeproxy answers for the name on this node";
  const text = `The cluster's DNS is down, as ${describeCause(dns!.service, cause)}. ${outcome}.`;
  return [{ topic: "resolver", text }];
}

/** Returns undefined unless the connection is a query that the fallback takes. */
export function throughFallback(
  { address, port, protocol }: Connection,
  { isNode, countsAsPod, podsAreKnown }: Client,
  { dns }: Machine,
): Verdict | undefined {
  const { answeredBy, cause } = dns?.addresses.find((each) => each.address === address) ?? {};
  if (answeredBy !== "edgeproxy" || port !== DNS_PORT || protocol === "sctp") return undefined;
  if (!isNode && !countsAsPod && podsAreKnown) return undefined;
  const why = cause ? `, as ${describeCause(dns!.service, cause)}` : "";
  const text = `The agent has taken over from the cluster's DNS${why}. That applies to this node ` +
    "and its pods, and to no outside client.";
  return {
    service: dns!.service,
    steps: [{ topic: "resolver", text }],
    endpoints: [],
    outcome: "relayed",
    summary: `To edgeproxy, which answers for ${dns!.domain} and forwards other names.`,
  };
}
