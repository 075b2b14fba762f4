/** Serves each `healthCheckNodePort`, which tells a load balancer if this node has local pods. */
import {
  FAMILIES,
  type Family,
  hasNodePortsEverywhere,
  inFamily,
  type NodeContext,
} from "../../rules/model/mod.ts";
import type { Ruleset } from "../../rules/nft/mod.ts";
import { countLocalReady } from "../../rules/select/mod.ts";
import type { ListenAddress } from "../config/settings.ts";
import type { Committed } from "../dataplane/reconciler.ts";
import { canOpenPort, OutOfDescriptors, reserveDescriptors } from "../linux/descriptors.ts";
import { Binding, type Close } from "./binding.ts";
import type { Health } from "./health.ts";
import { jsonResponse, serveOn } from "./http.ts";

export interface HealthCheck {
  readonly port: number;
  /** The number of distinct addresses of ready endpoints on this node. */
  readonly localEndpoints: number;
}

interface Served {
  readonly service: string;
  readonly family: Family;
  check: HealthCheck;
  /** Keyed by the address that is listened on. */
  readonly bindings: Map<string, Binding>;
}

export class HealthCheckPorts {
  readonly #served = new Map<string, Served>();
  #addresses: readonly string[] = [];

  constructor(private readonly health: Health) {}

  set(service: string, family: Family, check: HealthCheck | undefined): void {
    const key = `${family} ${service}`;
    const served = this.#served.get(key);
    if (served && served.check.port === check?.port) {
      served.check = check;
      return;
    }
    if (served) this.#bind(served, []);
    this.#served.delete(key);
    if (!check) return;
    const added = { service, family, check, bindings: new Map() };
    this.#served.set(key, added);
    this.#bind(added, this.#addresses);
  }

  /** Sets the addresses to listen on: those that serve NodePorts, in both families. */
  setAddresses(addresses: readonly string[]): void {
    this.#addresses = addresses;
    for (const served of this.#served.values()) this.#bind(served, addresses);
  }

  async close(): Promise<void> {
    const bindings = [...this.#served.values()].flatMap(({ bindings }) => [...bindings.values()]);
    this.#served.clear();
    await Promise.all(bindings.map((binding) => binding.close()));
  }

  #bind(served: Served, addresses: readonly string[]): void {
    const { service, family, check: { port }, bindings } = served;
    for (const [address, binding] of bindings) {
      if (addresses.includes(address)) continue;
      binding.close();
      bindings.delete(address);
    }
    for (const hostname of inFamily(family, addresses)) {
      if (bindings.has(hostname)) continue;
      const binding = new Binding(
        `the health check of ${service}`,
        { hostname, port },
        (address) => this.#open(address, served),
      );
      bindings.set(hostname, binding);
    }
  }

  #open(address: ListenAddress, served: Served): Close {
    if (!canOpenPort()) throw new OutOfDescriptors();
    const close = serveOn(address, () => this.#answer(served));
    const giveBack = reserveDescriptors("ports");
    return async () => {
      await close();
      giveBack();
    };
  }

  #answer({ service, check: { localEndpoints } }: Served): Response {
    const [namespace, name] = service.split("/");
    const serviceProxyHealthy = this.health.isHealthy;
    const body = { service: { namespace, name }, localEndpoints, serviceProxyHealthy };
    return jsonResponse(
      JSON.stringify(body, null, "\t"),
      localEndpoints > 0 && serviceProxyHealthy ? 200 : 503,
      { "X-Load-Balancing-Endpoint-Weight": String(localEndpoints) },
    );
  }
}

/** Keeps each `healthCheckNodePort` in step with the rules. */
export class HealthCheckObserver {
  readonly #ports: HealthCheckPorts;
  readonly #services = new Set<string>();

  constructor(health: Health) {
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
      // A Service that is left out of the rules must not attract traffic.
      const isServed = ruleset.table(family)?.claims.of(key).length;
      const localEndpoints = isServed ? countLocalReady(ruleset.candidates(key, family)) : 0;
      const isWanted = port && inFamily(family, service.clusterIPs).length;
      this.#ports.set(key, family, isWanted ? { port, localEndpoints } : undefined);
    }
  }
}

/**
 * If every address serves NodePorts, IPv4 listens on the wildcard. That includes addresses that
 * exist only as a local route, which some load balancers check. IPv6 cannot do the same, because
 * Deno's IPv6 wildcard would take the IPv4 port too.
 */
function addressesOf(context: NodeContext): readonly string[] {
  const { nodePortAddresses } = context;
  if (!hasNodePortsEverywhere("ip", context)) return nodePortAddresses;
  return ["0.0.0.0", ...inFamily("ip6", nodePortAddresses)];
}
