/** What a table is made of, before it is nftables JSON. */
import { hashHex } from "./hash.ts";
import type { BaseChain, DataType, Rule } from "./json.ts";

/** A set, or with `value` a map. Always a hash table, which has no intervals. */
export interface SetSpec {
  readonly name: string;
  readonly key: readonly DataType[];
  readonly value?: DataType;
  /** It holds up to this many elements, which may expire and are no part of the desired state. */
  readonly dynamicSize?: number;
  /** How often the kernel frees those that have expired. */
  readonly gcSeconds?: number;
  readonly counted?: boolean;
}

/** Key and value are written as nft writes them: `10.96.0.1 . tcp . 443`, `goto refuse`. */
export interface Element {
  readonly set: string;
  readonly key: string;
  readonly value?: string;
  readonly timeoutSeconds?: number;
}

export interface Hook {
  readonly name: BaseChain["hook"];
  readonly priority: number;
}

export function chainType({ name }: Hook): "nat" | "filter" {
  return name === "input" || name === "forward" ? "filter" : "nat";
}

export interface ChainBody {
  readonly hook?: Hook;
  readonly rules: readonly Rule[];
  /** What the rules refer to. */
  readonly chains?: readonly ChainSpec[];
  readonly sets?: readonly SetSpec[];
  /** What its packets need in sets that other chains fill too. */
  readonly elements?: readonly Element[];
}

/** Thousands of frontends may ask for one chain, so its body is built only for the first. */
export interface ChainSpec {
  /** Says all that the body depends on, unless the chain is one Service port's alone. */
  readonly name: string;
  /**
   * What the rules depend on besides the name, as text. While it stays the same, a change reuses
   * the chain as it was built. Without it, the chain is built anew when all of its users change.
   */
  readonly inputs?: string;
  build(): ChainBody;
}

export interface Chain extends ChainBody, Omit<ChainSpec, "build"> {
  /** A hash of each rule. It is the rule's comment, by which the kernel's copy is recognised. */
  readonly fingerprints: readonly string[];
}

export function buildChain({ name, inputs, build }: ChainSpec): Chain {
  const body = build();
  const fingerprints = body.rules.map((rule) => hashHex(JSON.stringify(rule)));
  return { ...body, name, inputs, fingerprints };
}

/** Both are one frontend's, so the set's name identifies an element. */
export function missingFrom(these: readonly Element[], those: readonly Element[]): Element[] {
  const isSame = (a: Element, b: Element): boolean => a.set === b.set && a.value === b.value;
  if (these.length === those.length && these.every((each, i) => isSame(each, those[i]))) return [];
  const values = new Map(these.map(({ set, value }) => [set, value]));
  return those.filter(({ set, value }) => !values.has(set) || values.get(set) !== value);
}
