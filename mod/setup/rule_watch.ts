/** For the running agent: what other programs' rules do to Services, read anew only on a change. */
import { hasLegacyTables } from "../kernel/legacy_iptables.ts";
import { FirewallReader } from "../kernel/nftables/firewall_reader.ts";
import { describeChain } from "./checks/drops.ts";
import { forwardDrops, forwardFinding } from "./checks/firewall.ts";
import { TELLTALE_CHAIN, TELLTALE_TABLES } from "./cleanup/kube_proxy_names.ts";
import { checkLeftovers } from "./cleanup/leftovers.ts";
import type { ClusterFacts } from "./facts.ts";
import { forwardedFamilies } from "./families.ts";
import { type Finding, isTrouble } from "./finding.ts";
import type { Survey } from "./survey.ts";

export interface RuleTroubles {
  /** By chain. */
  readonly drops: ReadonlyMap<string, Finding>;
  readonly leftovers?: Finding;
}

export class RuleWatch {
  /** It must overhear the kernel's notifications. */
  readonly reader = new FirewallReader();
  #drops: RuleTroubles["drops"] = new Map();
  #basis?: string;

  async look(host: Survey, facts: ClusterFacts): Promise<RuleTroubles> {
    const { reader } = this;
    const families = forwardedFamilies(host, facts);
    const basis = JSON.stringify([reader.changes, families, facts]);
    // iptables-legacy tells nobody of a change.
    if (basis !== this.#basis || hasLegacyTables(host.files)) {
      reader.forget();
      for (const table of TELLTALE_TABLES) reader.heed(table, TELLTALE_CHAIN);
      // A doubt is left to doctor: an alarm that cannot be put right would hide the true ones.
      const drops = (await forwardDrops(host, families, facts, reader))
        .filter(({ certainty }) => certainty === "certain");
      this.#drops = new Map(drops.map((drop) => [describeChain(drop), forwardFinding(drop)]));
      this.#basis = basis;
    }
    return { drops: this.#drops, leftovers: [checkLeftovers(host.files)].find(isTrouble) };
  }
}
