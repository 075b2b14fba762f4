/** The way from a frontend to its endpoints: source ranges, traffic policy and masquerade. */
import { anyContains, type Family, type NodeContext } from "../model/mod.ts";
import { type Frontend, isVipFrontend, type Selection } from "../select/mod.ts";
import { markForMasquerade, podSigns } from "./clients.ts";
import { hairpinsOf } from "./hairpins.ts";
import * as nft from "./json.ts";
import {
  ANNOUNCED,
  CLUSTER_IPS,
  COUNTER_SETS,
  RELAYED_PORTS,
  SPARE,
  VERDICT_MAPS,
} from "./names.ts";
import { needsOwnPick, ownPick, portName } from "./own_pick.ts";
import type { ChainSpec, Element } from "./parts.ts";
import { pick, scopeOf, sharedPick } from "./pick.ts";
import { FEWEST_SLOTS } from "./slot_maps.ts";

/** With two picks' names after it, a name still fits the kernel's 255 bytes. */
const LONGEST_RANGE_LIST = 64;

/** All that one frontend puts in its table. */
export interface FrontendRules {
  /** Absent where its packets are simply dropped. */
  readonly chain?: ChainSpec;
  /** Keyed by the frontend, so no other has them. */
  readonly elements: readonly Element[];
}

export const refuse: ChainSpec = {
  name: "refuse",
  build: () => ({
    rules: [
      // ICMP errors are rate-limited, so a busy client would wait where it should fail.
      [nft.equals(nft.l4proto, nft.PROTOCOL_NUMBERS.tcp), { reject: { type: "tcp reset" } }],
      [{ reject: null }],
    ],
  }),
};

/** What most cluster IPs need. The rules go there by default, which saves each an element. */
export function ordinaryChain(family: Family, context: NodeContext): ChainSpec {
  const ordinary = sharedPick({ family, scope: "address", slots: FEWEST_SLOTS });
  return clusterIpChain(family, ordinary, context);
}

const ORDINARY_CHAIN = `cluster-ip/pick-${FEWEST_SLOTS}`;

/** With `spare`, the same way through the spare maps. */
export function renderFrontend(
  frontend: Frontend,
  context: NodeContext,
  spare = false,
): FrontendRules {
  const elements: Element[] = [];
  const open = policyChain(frontend, context, elements, spare);
  const chain = open && frontend.sourceRanges
    ? sourceRangeChain(frontend, frontend.sourceRanges, open, context, spare)
    : open;

  const [scope, key] = [scopeOf(frontend), frontend.id];
  if (chain?.name !== ORDINARY_CHAIN) {
    elements.push({ set: VERDICT_MAPS[scope], key, value: chain ? `goto ${chain.name}` : "drop" });
  }
  if (context.settings.serviceCounters) elements.push({ set: COUNTER_SETS[scope], key });
  if (isRelayed(frontend, context)) elements.push({ set: RELAYED_PORTS, key: `${frontend.port}` });
  return { chain, elements };
}

/** Whether the agent takes its connections on localhost. With no endpoint, the kernel refuses. */
export function isRelayed(
  { type, servicePort, selection }: Frontend,
  context: NodeContext,
): boolean {
  return context.settings.nodePortAddresses.localhost && type === "nodePort" &&
    servicePort.protocol === "tcp" && selection.backends.length > 0;
}

/** The elements that a frontend needs and others may need too. */
export function sharedElementsOf(frontend: Frontend, context: NodeContext): Element[] {
  const elements: Element[] = [];
  if (frontend.type === "clusterIP") elements.push({ set: CLUSTER_IPS, key: frontend.address! });
  if (isVipFrontend(frontend, context)) {
    elements.push({ set: ANNOUNCED, key: frontend.address! });
  }
  for (const selection of [frontend.selection, frontend.outsiderSelection]) {
    // A chain of its own brings them, once for all of the port's addresses.
    if (!selection || needsOwnPick(frontend, selection)) continue;
    elements.push(...hairpinsOf(selection.backends, context));
  }
  return elements;
}

/**
 * A load balancer that sends the node's own traffic back to it keeps its address as the source,
 * so where the ranges admit the node they admit all of the node's addresses.
 */
export function admitsOwnAddresses(ranges: readonly string[], context: NodeContext): boolean {
  return context.primaryAddresses.some((address) => anyContains(ranges, address));
}

/** Adds the elements that the chain looks up to `elements`. */
function policyChain(
  frontend: Frontend,
  context: NodeContext,
  elements: Element[],
  spare: boolean,
): ChainSpec | undefined {
  const { family, selection: { serving, backends }, outsiderSelection } = frontend;
  if (frontend.sourceRanges?.length === 0) return undefined;
  if (!serving.length && !outsiderSelection?.backends.length) return refuse;
  if (serving.length && !backends.length) return undefined;

  const pickFrom = (selection: Selection, local: boolean): ChainSpec | undefined => {
    if (!selection.backends.length) return undefined;
    if (needsOwnPick(frontend, selection)) return ownPick(frontend, selection, context);
    const slots = pick(frontend, selection.backends, local, spare);
    elements.push(...slots.elements);
    return slots.chain;
  };
  // Topology keys may leave pods and the node with nothing, and bind no outsider under Local.
  const anyClient = pickFrom(frontend.selection, false) ?? refuse;
  if (frontend.type === "clusterIP") return clusterIpChain(family, anyClient, context);
  if (!outsiderSelection) return externalChain(anyClient, context);
  return externalLocalChain(family, anyClient, pickFrom(outsiderSelection, true), context);
}

function clusterIpChain(family: Family, next: ChainSpec, context: NodeContext): ChainSpec {
  return {
    name: `cluster-ip/${next.name}`,
    build() {
      const rules: nft.Rule[] = [];
      const notPod = podSigns(family, context).map((sign) => nft.differs(...sign));
      // ip saddr != 10.244.0.0/16  meta mark set meta mark | 0x4000
      if (context.settings.masqueradeAll) rules.push([markForMasquerade(context)]);
      else if (notPod.length) rules.push([...notPod, markForMasquerade(context)]);
      return { rules: [...rules, [nft.goto(next.name)]], chains: [next] };
    },
  };
}

/** The endpoint may be on another node, and its replies have to come back through this one. */
function externalChain(next: ChainSpec, context: NodeContext): ChainSpec {
  return {
    name: `external/${next.name}`,
    build: () => ({ rules: [[markForMasquerade(context), nft.goto(next.name)]], chains: [next] }),
  };
}

/** Pods and the node reach every endpoint, as they would by way of the load balancer. */
function externalLocalChain(
  family: Family,
  anywhere: ChainSpec,
  here: ChainSpec | undefined,
  context: NodeContext,
): ChainSpec {
  return {
    name: `external-local/${anywhere.name}/${here?.name ?? "drop"}`,
    build: () => ({
      rules: [
        ...podSigns(family, context)
          .map((sign) => [nft.equals(...sign), nft.goto(anywhere.name)]),
        [nft.isOwn("saddr"), markForMasquerade(context), nft.goto(anywhere.name)],
        [here ? nft.goto(here.name) : nft.drop],
      ],
      chains: here ? [anywhere, here] : [anywhere],
    }),
  };
}

/** A rule for each range, where an interval set would refuse ranges that overlap. */
function sourceRangeChain(
  frontend: Frontend,
  ranges: readonly string[],
  next: ChainSpec,
  context: NodeContext,
  spare: boolean,
): ChainSpec {
  // Spelt out rather than hashed, so that no Service can forge its way into another's chain.
  const list = ranges.join("-").replaceAll(":", "_");
  return {
    name: list.length <= LONGEST_RANGE_LIST
      ? `from-${list}/${next.name}`
      : `${spare ? SPARE : ""}ranges-for-${portName(frontend)}`,
    build() {
      const admitted = ranges.map((cidr) =>
        nft.equals(nft.saddr(frontend.family), nft.prefix(cidr))
      );
      if (admitsOwnAddresses(ranges, context)) admitted.push(nft.isOwn("saddr"));
      return {
        rules: [...admitted.map((source) => [source, nft.goto(next.name)]), [nft.drop]],
        chains: [next],
      };
    },
  };
}
