import type { NodeContext } from "../../rules/model/mod.ts";
import { FAMILIES, hasNodePortsEverywhere, inFamily } from "../../rules/model/mod.ts";
import type { Ruleset } from "../../rules/nft/mod.ts";
import { countLocalReady } from "../../rules/select/mod.ts";
import { HealthCheckPorts } from "../serve/health_check_ports.ts";
import type { Committed, Observed, Observer } from "./observer.ts";

/** Keeps each `healthCheckNodePort` in step with the rules. */
export class HealthPorts implements Observer {
  readonly #ports: HealthCheckPorts;
  readonly #services = new Set<string>();

  constructor({ health }: Observed) {
    this.#ports = new HealthCheckPorts(health);
  }

  committed(commit: Committed): void {
    const { ruleset } = commit;
    if (commit.scope === "partial") {
      return commit.affected.forEach((key) => this.#update(key, ruleset));
    }
    this.#ports.setAddresses(addressesOf(ruleset.context));
    for (const key of [...this.#services, ...ruleset.state.services.keys()]) {
      this.#update(key, ruleset);
    }
  }

  close(): Promise<void> {
    return this.#ports.close();
  }

  #update(key: string, ruleset: Ruleset): void {
    const service = ruleset.state.services.get(key);
    const port = service?.healthCheckNodePort;
    if (port) this.#services.add(key);
    else if (!this.#services.delete(key)) return;

    for (const family of FAMILIES) {
      // One that is left out of the rules must not draw traffic.
      const isServed = ruleset.table(family)?.claims.of(key).length;
      const localEndpoints = isServed ? countLocalReady(ruleset.candidates(key, family)) : 0;
      const isWanted = port && inFamily(family, service.clusterIPs).length;
      this.#ports.set(key, family, isWanted ? { port, localEndpoints } : undefined);
    }
  }
}

/**
 * Where every address serves NodePorts, so do those that are only a local route, which is how some
 * load balancers check. IPv6 has no such wildcard here: Deno's would take IPv4's port too.
 */
function addressesOf(context: NodeContext): readonly string[] {
  const { nodePortAddresses } = context;
  if (!hasNodePortsEverywhere("ip", context)) return nodePortAddresses;
  return ["0.0.0.0", ...inFamily("ip6", nodePortAddresses)];
}
