/** For the running agent: what other programs' rules do to Services, read anew only on a change. */
import { checkLeftovers } from "../../kube_proxy/leftovers.ts";
import { MARKER_CHAIN, MARKER_TABLES } from "../../kube_proxy/names.ts";
import { hasLegacyTables } from "../../linux/firewall/legacy_iptables.ts";
import { FirewallReader } from "../../linux/firewall/reader.ts";
import { type Finding, needsAttention } from "../../log/finding.ts";
import type { ClusterFacts } from "../../setup/cluster_facts.ts";
import { forwardedFamilies, type HostFacts } from "../../setup/host_facts.ts";
import { forwardDrops, forwardFinding } from "./check.ts";
import { describeChain } from "./drops.ts";

export interface RuleTroubles {
  /** By chain. */
  readonly drops: ReadonlyMap<string, Finding>;
  readonly leftovers?: Finding;
}

export class FirewallMonitor {
  /** It must addListener the kernel's notifications. */
  readonly reader = new FirewallReader();
  #drops: RuleTroubles["drops"] = new Map();
  #basis?: string;

  async look(host: HostFacts, facts: ClusterFacts): Promise<RuleTroubles> {
    const { reader } = this;
    const families = forwardedFamilies(host, facts);
    const basis = JSON.stringify([reader.changes, families, facts]);
    // iptables-legacy tells nobody of a change.
    if (basis !== this.#basis || hasLegacyTables(host.files)) {
      reader.forget();
      for (const table of MARKER_TABLES) reader.heed(table, MARKER_CHAIN);
      // A doubt is left to doctor: an alarm that cannot be put right would hide the true ones.
      const drops = (await forwardDrops(host, families, facts, reader))
        .filter(({ certainty }) => certainty === "certain");
      this.#drops = new Map(drops.map((drop) => [describeChain(drop), forwardFinding(drop)]));
      this.#basis = basis;
    }
    return { drops: this.#drops, leftovers: [checkLeftovers(host.files)].find(needsAttention) };
  }
}
