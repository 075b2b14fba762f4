import { compareText, type Family, familyOf, type Service } from "../model/mod.ts";
import { Rankings } from "../model/rankings.ts";

/** Who gets each `healthCheckNodePort`: the oldest Service. Only manifests can give it to several. */
export class HealthClaims {
  readonly #byPort = new Rankings<Service>((a, b) =>
    a.created - b.created || compareText(a.key, b.key)
  );
  readonly #byService = new Map<string, Service>();

  /** Of the port that this Service asks for in this family, if it asks for one. */
  winner(key: string, family: Family): Service | undefined {
    const service = this.#byService.get(key);
    const id = service && idOf(service, family);
    return id && idsOf(service).includes(id) ? this.#byPort.first(id) : undefined;
  }

  /** Returns the Services that may have won or lost by it. */
  set(key: string, service: Service | undefined): string[] {
    const former = this.#byService.get(key);
    if (!former && !service?.healthCheckNodePort) return [];
    const [before, after] = [idsOf(former), idsOf(service)];
    const winners = (): string[] =>
      [...before, ...after].flatMap((id) => this.#byPort.first(id)?.key ?? []);
    const formerWinners = winners();
    for (const id of before) this.#byPort.delete(id, former!);
    for (const id of after) this.#byPort.add(id, service!);
    if (after.length) this.#byService.set(key, service!);
    else this.#byService.delete(key);
    return [...formerWinners, ...winners()];
  }
}

function idOf({ healthCheckNodePort }: Service, family: Family): string {
  return `${family} ${healthCheckNodePort}`;
}

function idsOf(service: Service | undefined): string[] {
  if (!service?.healthCheckNodePort) return [];
  return service.clusterIPs.map((address) => idOf(service, familyOf(address)));
}
