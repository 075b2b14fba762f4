/** A list of endpoints that is too large for the slots, as chains that a port's addresses share. */
import { inFamily, type NodeContext } from "../model/mod.ts";
import type { Backend, Frontend, Selection } from "../select/mod.ts";
import { affinitySet, affinityStatements, affinityToken } from "./affinity.ts";
import { hairpinsOf } from "./hairpins.ts";
import { hashHex, hashWords } from "./hash.ts";
import * as nft from "./json.ts";
import type { ChainSpec } from "./parts.ts";
import { MOST_SLOTS } from "./slot_maps.ts";

/** In the slots a list is repeated for each address. */
const MOST_SLOTS_OF_ALL_ADDRESSES = 4 * MOST_SLOTS;
/** Affinity takes a rule for each endpoint, and a change rewrites only those of its bucket. */
const BUCKETS = 16;

export function needsOwnPick({ service }: Frontend, { backends: { length } }: Selection): boolean {
  const { loadBalancerIPs, externalIPs } = service;
  const clusterIpAndNodePort = 2;
  const addresses = clusterIpAndNodePort + (loadBalancerIPs?.length ?? 0) +
    (externalIPs?.length ?? 0);
  return length > MOST_SLOTS || length > 1 && length * addresses > MOST_SLOTS_OF_ALL_ADDRESSES;
}

/**
 * A Service port, in the characters that nft allows in a name. Only manifests can give two Services
 * one cluster IP, and the hash tells those apart.
 */
export function portName({ family, service, servicePort }: Frontend): string {
  const [clusterIP] = inFamily(family, service.clusterIPs);
  const owner = hashHex(`${service.key} ${servicePort.name}`).slice(0, 8);
  return `${clusterIP.replaceAll(":", "_")}-${servicePort.protocol}-${servicePort.port}-${owner}`;
}

export function ownPick(frontend: Frontend, selection: Selection, context: NodeContext): ChainSpec {
  const { backends, policy } = selection;
  const plain: ChainSpec = {
    name: `${policy === "Local" ? "local-" : ""}pick-for-${portName(frontend)}`,
    build() {
      let remaining = backends.length;
      // meta l4proto tcp  dnat to numgen random mod 300 map { 0 : 10.244.0.2, … } : 8080
      const rules = [...Map.groupBy(backends, ({ port }) => port)].map(([port, group]) => {
        const chance = nft.withChance(group.length, remaining);
        remaining -= group.length;
        const address = nft.anyOf(group.map(({ address }) => address));
        return [ofProtocol(frontend), ...chance, nft.dnat(address, port)];
      });
      // A packet in flight finds those maps empty once a commit has replaced their rules.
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
      const slots = backends.map((backend) => ({
        token: affinityToken(frontend, backend),
        translate: nft.dnat(backend.address, backend.port),
      }));
      const buckets = [...Map.groupBy(slots, ({ token }) => hashWords(token)[0] % BUCKETS)]
        .sort(([a], [b]) => a - b)
        .map(([number, bucket]): ChainSpec => ({
          name: `${plain.name}-known-${number}`,
          build: () => ({
            rules: bucket.map((slot) => [ofProtocol(frontend), ...recall(slot)]),
            sets: [affinitySet(family)],
          }),
        }));
      const known: ChainSpec = {
        name: `${plain.name}-known`,
        build: () => ({ rules: buckets.map(({ name }) => [nft.jump(name)]), chains: buckets }),
      };
      // A new client is given an entry, and then is a known one.
      const assign = (
        token: nft.Address,
      ): nft.Rule => [load(token), remember, nft.jump(known.name)];
      return {
        rules: [
          [nft.jump(known.name)],
          assign(nft.anyOf(slots.map(({ token }) => token))),
          // As in the plain chain, for a packet that finds the map empty.
          assign(slots[0].token),
          [restore, nft.goto(plain.name)],
        ],
        chains: [known, plain],
        sets: [affinitySet(family)],
      };
    },
  };
}

/** nft wants a protocol named before it takes a port to translate to. */
function ofProtocol({ servicePort }: Frontend): nft.Statement {
  return nft.equals(nft.l4proto, nft.PROTOCOL_NUMBERS[servicePort.protocol]);
}
