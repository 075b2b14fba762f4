/** What one table's chains do to the first packet of a connection. */
import type { FirewallChain, Hook, Packet } from "./model.ts";

/**
 * - `certain`: every way through the chain ends in a drop.
 * - `likely`: it drops, unless a rule that could not be evaluated accepts first.
 * - `possible`: it accepts, unless such a rule drops first.
 */
export type Certainty = "certain" | "likely" | "possible";

export interface DroppingChain {
  readonly name: string;
  /** As against by a rule, which an appended accept would never get past. */
  readonly byPolicy: boolean;
  readonly certainty: Certainty;
}

type End = "accept" | "drop" | "return";

interface Fate {
  /** If none of the doubtful rules matches. */
  readonly usual: End;
  readonly possible: ReadonlySet<End>;
}

const RETURNS: Fate = { usual: "return", possible: new Set(["return"]) };

export function droppingChains(
  chains: readonly FirewallChain[],
  hook: Hook,
  packet: Packet,
): DroppingChain[] {
  const fateOf = fates(chains, packet);
  return chains.flatMap(({ name, base }): DroppingChain[] => {
    if (base?.hook !== hook) return [];
    const { usual, possible } = fateOf(name);
    const verdictOf = (end: End): End => end === "return" ? base.policy : end;
    const verdicts = new Set([...possible].map(verdictOf));
    if (!verdicts.has("drop")) return [];
    if (verdictOf(usual) === "accept") return [{ name, byPolicy: false, certainty: "possible" }];
    const certainty = verdicts.has("accept") ? "likely" : "certain";
    return [{ name, byPolicy: usual === "return", certainty }];
  });
}

function fates(chains: readonly FirewallChain[], packet: Packet): (chain: string) => Fate {
  const byName = new Map(chains.map((chain) => [chain.name, chain]));
  const known = new Map<string, Fate>();
  const fateOf = (name: string): Fate => {
    if (!known.has(name)) {
      // The kernel refuses loops, but chains that were read one by one may seem to form one.
      known.set(name, RETURNS);
      known.set(name, walk(name));
    }
    return known.get(name)!;
  };
  const walk = (name: string): Fate => {
    const possible = new Set<End>();
    let usual: End | undefined;
    for (const { matches, verdict, target = "" } of byName.get(name)?.rules ?? []) {
      const match = verdict ? matches(packet) : false;
      if (!verdict || match === false) continue;
      const inner = verdict === "jump" || verdict === "goto"
        ? fateOf(target)
        : { usual: verdict, possible: new Set([verdict]) };
      const comesBack = (end: End): boolean => verdict === "jump" && end === "return";
      for (const end of inner.possible) if (!comesBack(end)) possible.add(end);
      if (!match) continue;
      if (!comesBack(inner.usual)) usual ??= inner.usual;
      if (![...inner.possible].some(comesBack)) return { usual: usual ?? inner.usual, possible };
    }
    return { usual: usual ?? "return", possible: possible.add("return") };
  };
  return fateOf;
}
