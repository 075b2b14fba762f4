import { inFamily } from "../../rules/model/address.ts";
import { hasNodePortsEverywhere, type NodeContext } from "../../rules/model/node_context.ts";
import { FAMILIES } from "../../rules/model/objects.ts";
import type { Ruleset } from "../../rules/nft/ruleset.ts";
import { countLocalReady } from "../../rules/select/backends.ts";
import type { Frontend } from "../../rules/select/frontends.ts";
import type { Commit } from "../dataplane/committer.ts";
import { Conntrack } from "../kernel/conntrack.ts";
import type { Health } from "../serve/health.ts";
import { HealthCheckPorts } from "../serve/health_check_ports.ts";
import { LocalhostRelay } from "../serve/localhost_relay.ts";

/** Keeps the ports that the agent itself answers on in step with the rules. */
export class NodePorts {
  readonly #healthChecks: HealthCheckPorts;
  #conntrack?: Conntrack;
  readonly #relay = new LocalhostRelay(({ localAddr, remoteAddr }) =>
    (this.#conntrack ??= new Conntrack()).originalPort(localAddr, remoteAddr)
  );
  readonly #checkedServices = new Set<string>();
  readonly #relayed = new Map<string, Frontend>();

  constructor(health: Health) {
    this.#healthChecks = new HealthCheckPorts(health);
  }

  after(commit: Commit, ruleset: Ruleset): void {
    if (commit.scope === "full") return this.openAll(ruleset);
    for (const key of commit.affected) this.#updateHealthCheck(key, ruleset);
    for (const { before, after } of commit.changes) this.#updateRelay((after ?? before)!, ruleset);
  }

  openAll(ruleset: Ruleset): void {
    this.#relay.listenOn(ruleset.context.settings.relayPort);
    this.#healthChecks.setAddresses(healthCheckAddresses(ruleset.context));
    for (const key of [...this.#checkedServices, ...ruleset.state.services.keys()]) {
      this.#updateHealthCheck(key, ruleset);
    }
    for (const frontend of [...this.#relayed.values(), ...ruleset.frontends()]) {
      this.#updateRelay(frontend, ruleset);
    }
  }

  close(): Promise<void> {
    this.#relay.close();
    this.#conntrack?.[Symbol.dispose]();
    return this.#healthChecks.close();
  }

  #updateHealthCheck(key: string, ruleset: Ruleset): void {
    const service = ruleset.state.services.get(key);
    const port = service?.healthCheckNodePort;
    if (port) this.#checkedServices.add(key);
    else if (!this.#checkedServices.delete(key)) return;

    for (const family of FAMILIES) {
      if (!port || !inFamily(family, service.clusterIPs).length) {
        this.#healthChecks.set(key, family, undefined);
        continue;
      }
      // One that is left out of the rules must not draw traffic.
      const isServed = ruleset.table(family)?.claims.of(key).length;
      const localEndpoints = isServed ? countLocalReady(ruleset.candidates(key, family)) : 0;
      this.#healthChecks.set(key, family, { port, localEndpoints });
    }
  }

  #updateRelay({ id, type, family, port, servicePort }: Frontend, ruleset: Ruleset): void {
    if (type !== "nodePort" || servicePort.protocol !== "tcp") return;
    const isOn = ruleset.context.settings.nodePortAddresses.localhost;
    const frontend = isOn ? ruleset.table(family)?.claims.winner(id) : undefined;
    if (frontend) this.#relayed.set(`${family} ${id}`, frontend);
    else this.#relayed.delete(`${family} ${id}`);
    this.#relay.set(
      family,
      port,
      frontend && {
        endpoints: frontend.selection.backends,
        affinitySeconds: frontend.affinitySeconds,
      },
    );
  }
}

/**
 * Where every address serves NodePorts, so do those that are only a local route, which is how some
 * load balancers check. IPv6 has no such wildcard here: Deno's would take IPv4's port too.
 */
function healthCheckAddresses(context: NodeContext): readonly string[] {
  const { nodePortAddresses } = context;
  if (!hasNodePortsEverywhere("ip", context)) return nodePortAddresses;
  return ["0.0.0.0", ...inFamily("ip6", nodePortAddresses)];
}
