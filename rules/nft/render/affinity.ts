/**
 * Renders ClientIP session affinity, with one set for all Services. The set's key is the client's
 * address and a token, which identifies one endpoint of one Service port. nftables has no
 * variables, and the marks belong to other programs, so a rule writes the token into the packet's
 * destination address for the lookup and restores the address afterwards.
 */
import { addressFromBytes, type Family } from "../../model/mod.ts";
import {
  type Backend,
  backendsInUse,
  backendsMissing,
  type Frontend,
  withOwnBackends,
} from "../../select/mod.ts";
import { hashStart, hashWords } from "../hash.ts";
import * as nft from "../json.ts";
import { AFFINITY_SET } from "../names.ts";
import type { ChainBody, ChainSpec, SetSpec } from "../parts.ts";

const MAX_CLIENTS = 262_144;
/** IPv6 tokens lie in 100::/64, the discard-only prefix, so none is a real address. */
const IPV6_TOKEN_PREFIX = [1, 0, 0, 0, 0, 0, 0, 0];

/** One endpoint's token and DNAT statement. They are lookups in shared maps, or constants. */
export interface StickySlot {
  readonly token: nft.Address;
  readonly translate: nft.Statement;
}

export function affinitySet(family: Family): SetSpec {
  const address = nft.addressType(family);
  return { name: AFFINITY_SET, key: [address, address], dynamicSize: MAX_CLIENTS };
}

/**
 * Returns a function that computes the token of each of a port's endpoints. A token is the same on
 * all of the port's addresses, and must stay the same across restarts and releases.
 */
export function tokenMaker(frontend: Frontend): (backend: Backend) => string {
  const { service, servicePort: { name, protocol }, family } = frontend;
  const start = hashStart(`${service.key} ${name} ${protocol} `);
  return ({ address, port }) => {
    const words = hashWords(`${address} ${port}`, start);
    if (family === "ip") return addressFromBytes(bytesOf(words[0]));
    return addressFromBytes([...IPV6_TOKEN_PREFIX, ...words.flatMap(bytesOf)]);
  };
}

function bytesOf(word: number): number[] {
  return [word >>> 24, word >>> 16 & 0xff, word >>> 8 & 0xff, word & 0xff];
}

export function affinityTokens(frontends: Iterable<Frontend>): Set<string> {
  return new Set(
    withOwnBackends(frontends).filter(({ affinitySeconds }) => affinitySeconds)
      .flatMap((frontend) => backendsInUse(frontend).map(tokenMaker(frontend))),
  );
}

/** Returns the tokens of the endpoints that left a Service between two sets of its frontends. */
export function departedTokens(before: readonly Frontend[], now: readonly Frontend[]): string[] {
  const sticky = withOwnBackends(now).filter(({ affinitySeconds }) => affinitySeconds);
  return withOwnBackends(before).flatMap((former) => {
    const { family, servicePort: { name, protocol } } = former;
    const successors = sticky.filter(({ servicePort: port, ...each }) =>
      each.family === family && port.name === name && port.protocol === protocol
    );
    return successors.map(backendsInUse).reduce(backendsMissing, backendsInUse(former))
      .map(tokenMaker(former));
  });
}

interface AffinityStatements {
  load(token: nft.Address): nft.Statement;
  readonly remember: nft.Statement;
  readonly restore: nft.Statement;
  /** Returns a rule that translates to this endpoint if the client has an entry for it. */
  recall(slot: StickySlot): nft.Rule;
}

export function affinityStatements(family: Family, timeout: number): AffinityStatements {
  const entry = nft.concat(nft.saddr(family), nft.daddr(family));
  const restore = nft.setAddress(nft.daddr(family), nft.originalDaddr(family));
  const load = (token: nft.Address): nft.Statement => nft.setAddress(nft.daddr(family), token);
  const remember = nft.update(AFFINITY_SET, entry, timeout);
  // ip daddr set TOKEN  ip saddr . ip daddr @affinity  update @affinity  RESTORE  dnat to …
  const recall = (
    { token, translate }: StickySlot,
  ): nft.Rule => [load(token), nft.isIn(entry, AFFINITY_SET), remember, restore, translate];
  return { load, remember, restore, recall };
}

/**
 * Builds a chain that first looks for the client's entry, and otherwise picks an endpoint and adds
 * one. Only current endpoints have a slot, so no entry can lead to one that has left.
 */
export function stickyBody(
  family: Family,
  slots: readonly StickySlot[],
  timeout: number,
  whenSetIsFull: ChainSpec,
): ChainBody {
  const { load, remember, restore, recall } = affinityStatements(family, timeout);
  return {
    rules: [
      ...slots.map(recall),
      // numgen random mod 3 0  ip daddr set TOKEN  update @affinity  RESTORE  dnat to …
      ...slots.map(({ token, translate }, i) => [
        ...nft.withChance(1, i + 1),
        load(token),
        remember,
        restore,
        translate,
      ]).reverse(),
      [restore, nft.goto(whenSetIsFull.name)],
    ],
    chains: [whenSetIsFull],
    sets: [affinitySet(family)],
  };
}
