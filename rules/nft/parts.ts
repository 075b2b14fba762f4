/** The chains, sets and elements of a table, before they are converted to nftables JSON. */
import { hashHex } from "./hash.ts";
import type { BaseChain, DataType, Rule } from "./json.ts";

/** A set, or a map if it has `value`. It is always a hash table, so it cannot contain intervals. */
export interface SetSpec {
  readonly name: string;
  readonly key: readonly DataType[];
  readonly value?: DataType;
  /** The size of a dynamic set. Its elements may expire, and are not part of the desired state. */
  readonly dynamicSize?: number;
  /** How often the kernel frees expired elements. */
  readonly gcSeconds?: number;
  readonly counted?: boolean;
}

/** The key and value are in nft's text syntax: `10.96.0.1 . tcp . 443`, `goto refuse`. */
export interface Element {
  readonly set: string;
  readonly key: string;
  readonly value?: string;
  readonly timeoutSeconds?: number;
}

export interface Hook {
  readonly name: BaseChain["hook"];
  readonly priority: number;
  /** By default a chain is a filter chain at `input` and `forward`, and a NAT chain elsewhere. */
  readonly type?: "filter";
  /** The interface's name, for `ingress`. */
  readonly device?: string;
}

export function chainType({ name, type }: Hook): "nat" | "filter" {
  return type ?? (name === "input" || name === "forward" ? "filter" : "nat");
}

export interface ChainBody {
  readonly hook?: Hook;
  readonly rules: readonly Rule[];
  /** The chains and sets that the rules refer to. */
  readonly chains?: readonly ChainSpec[];
  readonly sets?: readonly SetSpec[];
  /** The elements that the chain's packets need, in sets that other chains fill too. */
  readonly elements?: readonly Element[];
}

/** A chain that is built lazily, once, since thousands of frontends may ask for the same one. */
export interface ChainSpec {
  /** The name encodes all that the body depends on, unless only one Service port uses it. */
  readonly name: string;
  /**
   * What the rules depend on besides the name, as text. While this is unchanged, an update reuses
   * the built chain. If it is absent, the chain is rebuilt whenever all of its users change.
   */
  readonly inputs?: string;
  build(): ChainBody;
}

export interface Chain extends ChainBody, Omit<ChainSpec, "build"> {
  /** A hash of each rule. It becomes the rule's comment, which identifies the kernel's copy. */
  readonly fingerprints: readonly string[];
}

export function buildChain({ name, inputs, build }: ChainSpec): Chain {
  const body = build();
  const fingerprints = body.rules.map((rule) => hashHex(JSON.stringify(rule)));
  return { ...body, name, inputs, fingerprints };
}

/**
 * Returns the elements of `those` that `these` lacks. Both lists belong to one frontend, so a set's
 * name is enough to identify an element.
 */
export function missingFrom(these: readonly Element[], those: readonly Element[]): Element[] {
  const isSame = (a: Element, b: Element): boolean => a.set === b.set && a.value === b.value;
  if (these.length === those.length && these.every((each, i) => isSame(each, those[i]))) return [];
  const values = new Map(these.map(({ set, value }) => [set, value]));
  return those.filter(({ set, value }) => !values.has(set) || values.get(set) !== value);
}
