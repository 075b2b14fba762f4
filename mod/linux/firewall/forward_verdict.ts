/** Works out which of a table's base chains drop the first packet of a connection. */
import type { FirewallChain, Hook, Packet } from "./model.ts";

/**
 * - `certain`: every path through the chain ends in a drop.
 * - `likely`: the chain drops, unless a rule that could not be evaluated accepts first.
 * - `possible`: the chain accepts, unless such a rule drops first.
 */
export type Certainty = "certain" | "likely" | "possible";

interface DroppingChain {
  readonly name: string;
  /** Whether the policy drops the packet. If a rule does, appending an accept would not help. */
  readonly byPolicy: boolean;
  readonly certainty: Certainty;
}

type Verdict = "accept" | "drop" | "return";

interface Outcome {
  /** The verdict if none of the rules that could not be evaluated matches. */
  readonly usual: Verdict;
  readonly possible: ReadonlySet<Verdict>;
}

const RETURNS: Outcome = { usual: "return", possible: new Set(["return"]) };

export function droppingChains(
  chains: readonly FirewallChain[],
  hook: Hook,
  packet: Packet,
): DroppingChain[] {
  const outcomeOf = outcomes(chains, packet);
  return chains.flatMap(({ name, base }): DroppingChain[] => {
    if (base?.hook !== hook) return [];
    const { usual, possible } = outcomeOf(name);
    const verdictOf = (end: Verdict): Verdict => end === "return" ? base.policy : end;
    const verdicts = new Set([...possible].map(verdictOf));
    if (!verdicts.has("drop")) return [];
    if (verdictOf(usual) === "accept") return [{ name, byPolicy: false, certainty: "possible" }];
    const certainty = verdicts.has("accept") ? "likely" : "certain";
    return [{ name, byPolicy: usual === "return", certainty }];
  });
}

function outcomes(chains: readonly FirewallChain[], packet: Packet): (chain: string) => Outcome {
  const byName = new Map(chains.map((chain) => [chain.name, chain]));
  const known = new Map<string, Outcome>();
  const outcomeOf = (name: string): Outcome => {
    if (!known.has(name)) {
      // This placeholder ends a loop. The kernel allows no loops, but chains that were read at
      // different times may seem to form one.
      known.set(name, RETURNS);
      known.set(name, walk(name));
    }
    return known.get(name)!;
  };
  const walk = (name: string): Outcome => {
    const possible = new Set<Verdict>();
    let usual: Verdict | undefined;
    for (const { matches, verdict, target = "" } of byName.get(name)?.rules ?? []) {
      const match = verdict ? matches(packet) : false;
      if (!verdict || match === false) continue;
      const inner = verdict === "jump" || verdict === "goto"
        ? outcomeOf(target)
        : { usual: verdict, possible: new Set([verdict]) };
      const comesBack = (end: Verdict): boolean => verdict === "jump" && end === "return";
      for (const end of inner.possible) if (!comesBack(end)) possible.add(end);
      if (!match) continue;
      if (!comesBack(inner.usual)) usual ??= inner.usual;
      if (![...inner.possible].some(comesBack)) return { usual: usual ?? inner.usual, possible };
    }
    return { usual: usual ?? "return", possible: possible.add("return") };
  };
  return outcomeOf;
}
