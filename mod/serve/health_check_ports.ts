/** Each `healthCheckNodePort`: tells a load balancer whether this node has the Service's pods. */
import { type Family, inFamily } from "../../rules/model/mod.ts";
import type { ListenAddress } from "../config/settings.ts";
import { Binding, type Close } from "./binding.ts";
import { hasRoomForPort, OutOfDescriptors, takePair } from "./descriptors.ts";
import type { Health } from "./health.ts";
import { jsonResponse, serveOn } from "./http.ts";

export interface HealthCheck {
  readonly port: number;
  /** Distinct addresses of ready endpoints on this node. */
  readonly localEndpoints: number;
}

interface Served {
  readonly service: string;
  readonly family: Family;
  check: HealthCheck;
  /** By address. */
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

  /** The host's addresses that serve NodePorts, of both families. */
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
    if (!hasRoomForPort()) throw new OutOfDescriptors();
    const close = serveOn(address, () => this.#answer(served));
    const giveBack = takePair("ports");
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
