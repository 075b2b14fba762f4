import { mayHairpin, type NodeContext } from "../model/mod.ts";
import { type Backend, FIELD_SEPARATOR } from "../select/mod.ts";
import { HAIRPINS } from "./names.ts";
import type { Element } from "./parts.ts";

/** For those that could be sent to themselves, and must then be masqueraded. */
export function hairpinsOf(backends: readonly Backend[], context: NodeContext): Element[] {
  return backends.filter(({ endpoint }) => mayHairpin(endpoint, context))
    .map(({ address }) => ({ set: HAIRPINS, key: address + FIELD_SEPARATOR + address }));
}
