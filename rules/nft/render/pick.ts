/**
 * Renders the pick: the chain that sends a connection to a random endpoint of its frontend.
 * Endpoint i is an element of the map `address-i`, called slot i. A shared chain tries the slots
 * from the last to the first, slot i with a chance of 1 in i + 1, and skips those that the frontend
 * does not fill. That spreads connections evenly over any number of endpoints. So a change in their
 * number needs no new verdict, which would make the kernel validate the whole table.
 */
import type { Family } from "../../model/mod.ts";
import type { Backend, Frontend } from "../../select/mod.ts";
import * as nft from "../json.ts";
import type { ChainSpec, Element, SetSpec } from "../parts.ts";
import { stickyBody, type StickySlot, tokenMaker } from "./affinity.ts";
import {
  type EndpointList,
  FEWEST_SLOTS,
  frontendKey,
  keyedByFrontend,
  mapNames,
  type Scope,
  slotsFor,
} from "./maps.ts";

/** The properties that distinguish one shared pick chain from another. */
export interface Shape extends EndpointList {
  readonly family: Family;
  readonly slots: number;
}

export interface Pick {
  readonly chain: ChainSpec;
  readonly elements: Element[];
}

export function scopeOf(frontend: Frontend): Scope {
  return frontend.address ? "address" : "nodePort";
}

/** `backends` must not be empty, and must fit the slots. */
export function pick(
  frontend: Frontend,
  backends: readonly Backend[],
  local: boolean,
  spare = false,
): Pick {
  const { id: key, family, affinitySeconds } = frontend;
  const shape: Shape = {
    family,
    scope: scopeOf(frontend),
    local,
    spare,
    sticky: Boolean(affinitySeconds),
    mixed: backends.some(({ port }) => port !== backends[0].port),
    slots: slotsFor(backends.length),
  };
  const names = mapNames(shape);
  const elements: Element[] = [];
  const tokenOf = affinitySeconds && tokenMaker(frontend);
  backends.forEach((backend, i) => {
    if (i === 0 || names.port[i] !== names.port[i - 1]) {
      elements.push({ set: names.port[i], key, value: String(backend.port) });
    }
    elements.push({ set: names.address[i], key, value: backend.address });
    if (tokenOf) elements.push({ set: names.token[i], key, value: tokenOf(backend) });
  });
  const chain = affinitySeconds ? sharedStickyPick(shape, affinitySeconds) : sharedPick(shape);
  return { chain, elements };
}

/** A chain of over 8 slots tries its upper half, and then goes to the next smaller chain. */
export function sharedPick(shape: Shape): ChainSpec {
  return {
    name: `${mapNames(shape).prefix}pick-${shape.slots}`,
    inputs: "",
    build() {
      const first = shape.slots > FEWEST_SLOTS ? shape.slots / 2 : 0;
      const slots = slotsOf(shape, first);
      // Slot 2, for example, is tried one time in three, when the random number is 0:
      // numgen random mod 3 0  dnat to KEY map @address-2 : KEY map @port
      const tries = slots.map((
        { translate },
        i,
      ) => [...nft.withChance(1, first + i + 1), translate]);
      const smaller = first ? [sharedPick({ ...shape, slots: first })] : [];
      return {
        // Slot 0 is tried twice: before Linux 6.17, a lookup can miss an element that is being
        // replaced.
        rules: [...tries.toReversed(), first ? [nft.goto(smaller[0].name)] : tries[0]],
        chains: smaller,
        sets: slots.flatMap(({ maps }) => maps),
      };
    },
  };
}

function sharedStickyPick(shape: Shape, seconds: number): ChainSpec {
  const { family, scope } = shape;
  const plain = sharedPick(shape);
  return {
    name: `${plain.name}-${seconds}s`,
    inputs: "",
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

function slotsOf(shape: Shape, first = 0): { translate: nft.Statement; maps: SetSpec[] }[] {
  const { family, scope } = shape;
  const key = frontendKey(family, scope);
  const names = mapNames(shape);
  return names.address.slice(first, shape.slots).map((address, i) => {
    const port = names.port[first + i];
    return {
      translate: nft.dnat(nft.lookUp(key, address), nft.lookUp(key, port)),
      maps: [
        keyedByFrontend(family, scope, address, nft.addressType(family)),
        keyedByFrontend(family, scope, port, "inet_service"),
      ],
    };
  });
}
