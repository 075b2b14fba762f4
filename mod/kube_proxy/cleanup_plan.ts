/** Decides which chains and rules of one iptables table to remove along with kube-proxy. */
import type { Family } from "../../rules/model/mod.ts";
import { droppingChains } from "../linux/firewall/forward_verdict.ts";
import type { FirewallChain, FirewallRule, Hook } from "../linux/firewall/model.ts";
import { FORWARD_CHAIN, HEALTH_PORTS_CHAIN, isKubeProxyChain } from "./names.ts";

export interface RemovalPlan {
  readonly chains: string[];
  /** The rules of built-in chains that lead to those chains. */
  readonly jumps: { readonly chain: string; readonly rule: FirewallRule }[];
  /** kube-proxy's chains that the host still needs, each with the reason. */
  readonly kept: Map<string, string>;
}

export function planRemoval(
  table: string,
  chains: readonly FirewallChain[],
  family: Family = "ip",
): RemovalPlan {
  const removable = new Map(
    chains.filter(({ name }) => isKubeProxyChain(table, name)).map((chain) => [chain.name, chain]),
  );
  const kept = new Map<string, string>();
  const keep = (name: string, reason?: string): void => {
    const chain = removable.get(name);
    if (!chain) return;
    removable.delete(name);
    if (reason) kept.set(name, reason);
    for (const { target } of chain.rules) if (target) keep(target);
    if (name === "KUBE-MARK-MASQ") keep("KUBE-POSTROUTING", "it acts on KUBE-MARK-MASQ's mark");
  };

  const others = chains.filter(({ name }) => !isKubeProxyChain(table, name));
  const drops = (hook: Hook): boolean =>
    others.some(({ base }) => base?.hook === hook && base.policy === "drop") ||
    droppingChains(others, hook, { family, translated: hook === "forward" })
      .some(({ certainty }) => certainty !== "possible");
  if (drops("forward")) {
    keep(FORWARD_CHAIN, "this host drops forwarded packets that no rule accepts");
  }
  const opensPorts = removable.get(HEALTH_PORTS_CHAIN)?.rules.some(({ verdict }) =>
    verdict === "accept"
  );
  if (table === "filter" && opensPorts && drops("input")) {
    keep(HEALTH_PORTS_CHAIN, "it opens health check NodePorts, and this host drops other input");
  }
  for (const { name, base, rules } of chains) {
    if (isKubeProxyChain(table, name)) continue;
    for (const { target } of rules) {
      // Any other program's jump keeps its target. kube-proxy itself jumps only from built-in
      // chains, and never from there to KUBE-MARK-MASQ, which the portmap plugin may use.
      if (target && (!base || target === "KUBE-MARK-MASQ")) keep(target, `${name} jumps to it`);
    }
  }

  const jumps = chains.filter(({ base }) => base).flatMap(({ name, rules }) =>
    rules.filter(({ target }) => target && removable.has(target)).map((rule) => ({
      chain: name,
      rule,
    }))
  );
  return { chains: [...removable.keys()], jumps, kept };
}
