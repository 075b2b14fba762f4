/**
 * Renders the pick of a large Service port, whose endpoints do not fit the slots of pick.ts. The
 * port gets chains of its own, which its addresses share. VIPs that prefer the site share others.
 */
import { inFamily, type NodeContext } from "../../model/mod.ts";
import { type Backend, backendName, type Frontend, type Selection } from "../../select/mod.ts";
import { hashHex, hashWords } from "../hash.ts";
import * as nft from "../json.ts";
import type { ChainSpec } from "../parts.ts";
import { affinitySet, affinityStatements, tokenMaker } from "./affinity.ts";
import { MOST_SLOTS } from "./maps.ts";
import { hairpinsOf } from "./masquerade.ts";

/** The slot maps repeat a list for each address, so endpoints times addresses is limited too. */
const MOST_SLOTS_OF_ALL_ADDRESSES = 4 * MOST_SLOTS;
/** Affinity needs a rule for each endpoint. With buckets, a change rewrites few of them. */
const BUCKETS = 64;

/** Caches each pick, since a port's addresses share a selection and there may be hundreds. */
const picks = new WeakMap<Selection, ChainSpec>();

export function needsLargePick(
  { service }: Frontend,
  { backends: { length } }: Selection,
): boolean {
  const { loadBalancerIPs, externalIPs } = service;
  const clusterIpAndNodePort = 2;
  const addresses = clusterIpAndNodePort + (loadBalancerIPs?.length ?? 0) +
    (externalIPs?.length ?? 0);
  return length > MOST_SLOTS || length > 1 && length * addresses > MOST_SLOTS_OF_ALL_ADDRESSES;
}

/**
 * Names a Service port, in the characters that nft allows. The hash separates two Services that
 * have the same cluster IP, which only manifests can cause. The suffix separates a port's VIPs from
 * its other addresses, if their backends are selected apart.
 */
export function portName(frontend: Frontend, { isForVips } = frontend.selection): string {
  const { family, service, servicePort } = frontend;
  const [clusterIP] = inFamily(family, service.clusterIPs);
  const owner = hashHex(`${service.key} ${servicePort.name}`).slice(0, 8);
  const port = `${clusterIP.replaceAll(":", "_")}-${servicePort.protocol}-${servicePort.port}`;
  return `${port}-${owner}${isForVips ? "-vip" : ""}`;
}

export function largePick(
  frontend: Frontend,
  selection: Selection,
  context: NodeContext,
): ChainSpec {
  if (!picks.has(selection)) picks.set(selection, newPick(frontend, selection, context));
  return picks.get(selection)!;
}

function newPick(frontend: Frontend, selection: Selection, context: NodeContext): ChainSpec {
  const { backends, policy } = selection;
  const plain: ChainSpec = {
    name: `${policy === "Local" ? "local-" : ""}pick-for-${portName(frontend, selection)}`,
    build() {
      let remaining = backends.length;
      // The map is anonymous because nft 1.0.6, which must load what `render` prints, cannot
      // declare a named map with a `numgen` key in JSON.
      // meta l4proto tcp  dnat to numgen random mod 300 map { 0 : 10.244.0.2, … } : 8080
      const rules = [...Map.groupBy(backends, ({ port }) => port)].map(([port, group]) => {
        const chance = nft.withChance(group.length, remaining);
        remaining -= group.length;
        const address = nft.anyOf(group.map(({ address }) => address));
        return [ofProtocol(frontend), ...chance, nft.dnat(address, port)];
      });
      // The kernel empties an anonymous map when its rule is replaced. This rule serves a packet
      // that is in flight at that moment.
      rules.push([ofProtocol(frontend), nft.dnat(backends[0].address, backends[0].port)]);
      return { rules, elements: hairpinsOf(backends, context) };
    },
  };
  return frontend.affinitySeconds ? stickyPick(frontend, backends, plain) : plain;
}

function stickyPick(frontend: Frontend, backends: readonly Backend[], plain: ChainSpec): ChainSpec {
  const { family, affinitySeconds } = frontend;
  return {
    name: `${plain.name}-sticky`,
    build() {
      const { load, remember, restore, recall } = affinityStatements(family, affinitySeconds!);
      const tokens = backends.map(tokenMaker(frontend));
      const members: number[][] = [];
      tokens.forEach((token, i) => (members[bucketOf(token)] ??= []).push(i));
      const buckets = members.flatMap((indexes, number): ChainSpec => ({
        name: `${plain.name}-known-${number}`,
        inputs: `${affinitySeconds} ${indexes.map((i) => backendName(backends[i]))}`,
        build: () => ({
          rules: indexes.map((i) => {
            const translate = nft.dnat(backends[i].address, backends[i].port);
            return [ofProtocol(frontend), ...recall({ token: tokens[i], translate })];
          }),
          sets: [affinitySet(family)],
        }),
      }));
      const known: ChainSpec = {
        name: `${plain.name}-known`,
        build: () => ({ rules: buckets.map(({ name }) => [nft.jump(name)]), chains: buckets }),
      };
      // A new client gets an entry for a random token, and is then looked up like a known client.
      const assign = (
        token: nft.Address,
      ): nft.Rule => [load(token), remember, nft.jump(known.name)];
      return {
        rules: [
          [nft.jump(known.name)],
          assign(nft.anyOf(tokens)),
          // As in the plain chain, this rule serves a packet in flight that finds the map empty.
          assign(tokens[0]),
          [restore, nft.goto(plain.name)],
        ],
        chains: [known, plain],
        sets: [affinitySet(family)],
      };
    },
  };
}

function bucketOf(token: string): number {
  return hashWords(token)[0] % BUCKETS;
}

/** nft accepts a DNAT to a port only after a match on the protocol. */
function ofProtocol({ servicePort }: Frontend): nft.Statement {
  return nft.equals(nft.l4proto, nft.PROTOCOL_NUMBERS[servicePort.protocol]);
}
