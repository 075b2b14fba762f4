/**
 * Picking one of a frontend's endpoints at random.
 *
 * Endpoint i of a frontend is an element of the map `address-i`. A shared chain tries the slots
 * from the last to the first, slot i with a chance of 1 in i + 1, and a slot that the frontend
 * does not fill is passed over. That is an even spread for any count, so a change of count
 * touches no verdict, which would make the kernel validate the whole table.
 */
import type { Family } from "../model/mod.ts";
import { type Backend, FIELD_SEPARATOR, type Frontend } from "../select/mod.ts";
import { affinityToken, stickyBody, type StickySlot } from "./affinity.ts";
import * as nft from "./json.ts";
import { frontendKey, keyedByFrontend, type Scope } from "./keys.ts";
import type { ChainSpec, Element, SetSpec } from "./parts.ts";
import { type EndpointList, mapNames, MOST_SLOTS } from "./slot_maps.ts";

export const FEWEST_SLOTS = 8;
export { MOST_SLOTS };

/** What tells one shared chain from another. */
export interface Shape extends EndpointList {
  readonly family: Family;
  readonly slots: number;
  readonly portsDiffer: boolean;
}

export interface Pick {
  readonly chain: ChainSpec;
  readonly elements: Element[];
}

export function scopeOf(frontend: Frontend): Scope {
  return frontend.address ? "address" : "nodePort";
}

/** The frontend's id in the characters that nft allows in a name. */
export function ownName(frontend: Frontend): string {
  return frontend.id.replaceAll(FIELD_SEPARATOR, "-").replaceAll(":", "_");
}

/** `backends` is not empty. */
export function pick(
  frontend: Frontend,
  backends: readonly Backend[],
  local: boolean,
  spare = false,
): Pick {
  if (backends.length > MOST_SLOTS) {
    return { chain: ownPick(frontend, backends, local), elements: [] };
  }

  const { id: key, family, affinitySeconds } = frontend;
  const slots = Math.max(FEWEST_SLOTS, 2 ** Math.ceil(Math.log2(backends.length)));
  const portsDiffer = backends.some(({ port }) => port !== backends[0].port);
  const shape: Shape = { family, scope: scopeOf(frontend), local, spare, slots, portsDiffer };

  const names = mapNames(shape);
  const elements: Element[] = [];
  if (!portsDiffer) elements.push({ set: names.onePort, key, value: String(backends[0].port) });
  backends.forEach((backend, i) => {
    elements.push({ set: names.address[i], key, value: backend.address });
    if (portsDiffer) elements.push({ set: names.port[i], key, value: String(backend.port) });
    if (affinitySeconds) {
      elements.push({ set: names.token[i], key, value: affinityToken(frontend, backend) });
    }
  });
  const chain = affinitySeconds ? sharedStickyPick(shape, affinitySeconds) : sharedPick(shape);
  return { chain, elements };
}

export function sharedPick(shape: Shape): ChainSpec {
  return {
    name: `${mapNames(shape).prefix}pick-${shape.slots}${shape.portsDiffer ? "-ports" : ""}`,
    build() {
      const slots = slotsOf(shape);
      // numgen random mod 3 < 1  dnat to KEY map @address-2 : KEY map @port
      const tries = slots.map(({ translate }, i) => [...nft.withChance(1, i + 1), translate]);
      return {
        // Slot 0 twice: before Linux 6.17, a lookup can miss an element as it is being replaced.
        rules: [...tries.toReversed(), tries[0]],
        sets: slots.flatMap(({ maps }) => maps),
      };
    },
  };
}

function sharedStickyPick(shape: Shape, seconds: number): ChainSpec {
  const { family, scope } = shape;
  const plain = sharedPick(shape);
  return {
    name: `${plain.name}-sticky-${seconds}s`,
    build() {
      const key = frontendKey(family, scope, nft.originalDaddr(family));
      const tokenMaps = mapNames(shape).token.slice(0, shape.slots)
        .map((name) => keyedByFrontend(family, scope, name, nft.addressType(family)));
      const slots = slotsOf(shape).map(({ translate }, i): StickySlot => ({
        token: nft.lookUp(key, tokenMaps[i].name),
        translate,
      }));
      const body = stickyBody(family, slots, seconds, plain);
      return { ...body, sets: [...body.sets ?? [], ...tokenMaps] };
    },
  };
}

function slotsOf(shape: Shape): { translate: nft.Statement; maps: SetSpec[] }[] {
  const { family, scope } = shape;
  const key = frontendKey(family, scope);
  const names = mapNames(shape);
  return names.address.slice(0, shape.slots).map((address, i) => {
    const port = shape.portsDiffer ? names.port[i] : names.onePort;
    return {
      translate: nft.dnat(nft.lookUp(key, address), nft.lookUp(key, port)),
      maps: [
        keyedByFrontend(family, scope, address, nft.addressType(family)),
        keyedByFrontend(family, scope, port, "inet_service"),
      ],
    };
  });
}

function ownPick(frontend: Frontend, backends: readonly Backend[], local: boolean): ChainSpec {
  const { family, affinitySeconds, servicePort } = frontend;
  // nft wants a protocol named before it takes a port to translate to.
  const ofProtocol = nft.equals(nft.l4proto, nft.PROTOCOL_NUMBERS[servicePort.protocol]);
  const plain: ChainSpec = {
    name: `${local ? "local-" : ""}pick-for-${ownName(frontend)}`,
    build() {
      let remaining = backends.length;
      // meta l4proto tcp  dnat to numgen random mod 300 map { 0 : 10.244.0.2, … } : 8080
      const rules = [...Map.groupBy(backends, ({ port }) => port)].map(([port, group]) => {
        const set = group.map(({ address }, i): [number, string] => [i, address]);
        const chance = nft.withChance(group.length, remaining);
        remaining -= group.length;
        const address = { map: { key: nft.random(group.length), data: { set } } };
        return [ofProtocol, ...chance, nft.dnat(address, port)];
      });
      return { rules };
    },
  };
  if (!affinitySeconds) return plain;
  return {
    name: `${plain.name}-sticky`,
    build() {
      const slots = backends.map((backend): StickySlot => ({
        token: affinityToken(frontend, backend),
        translate: nft.dnat(backend.address, backend.port),
      }));
      const body = stickyBody(family, slots, affinitySeconds, plain);
      return { ...body, rules: body.rules.map((rule) => [ofProtocol, ...rule]) };
    },
  };
}
