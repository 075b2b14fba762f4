import type { FirewallChain } from "../../kernel/firewall.ts";

export interface DroppingChain {
  readonly name: string;
  /** As against by a last rule, which an appended accept would never get past. */
  readonly byPolicy: boolean;
}

/**
 * The forward chains of one table that drop a new connection to a Service, unless some rule that
 * names addresses, interfaces or marks happens to accept it first.
 */
export function droppingForwardChains(chains: readonly FirewallChain[]): DroppingChain[] {
  const byName = new Map(chains.map((chain) => [chain.name, chain]));
  // The kernel refuses loops, so this ends.
  const fate = (chain: FirewallChain | undefined): "accept" | "drop" | undefined => {
    for (const { matches, verdict, target = "" } of chain?.rules ?? []) {
      if (matches === "some" || !verdict) continue;
      if (verdict === "accept" || verdict === "drop") return verdict;
      if (verdict === "return") return undefined;
      const inner = fate(byName.get(target));
      if (inner || verdict === "goto") return inner;
    }
    return undefined;
  };
  return chains
    .filter((chain) => chain.base?.forward && (fate(chain) ?? chain.base.policy) === "drop")
    .map((chain) => ({ name: chain.name, byPolicy: fate(chain) === undefined }));
}
