/** Decides which Service gets an address and port, or a health check port, that several claim. */
import { compareText, distinct, type Family, familyOf, type Service } from "../model/mod.ts";
import { Rankings } from "../model/rankings.ts";
import { type Frontend, frontendId, type FrontendType } from "./frontends.ts";

/** The frontend that served one address and port before a change, and the one that does after. */
export interface FrontendChange {
  readonly before?: Frontend;
  readonly after?: Frontend;
}

export interface Conflict {
  readonly loser: Frontend;
  readonly winner: Frontend;
}

/**
 * Breaks ties within a Service, so that an address that is both a load balancer IP and an external
 * IP keeps its source ranges.
 */
const TYPE_RANK: Record<FrontendType, number> = {
  clusterIP: 0,
  loadBalancer: 1,
  externalIP: 2,
  nodePort: 3,
};
const NONE: readonly Frontend[] = [];
/**
 * How many claimants of a frontend are checked again after a change. The others lose whoever wins,
 * and reporting each new winner to all of them would take quadratic time.
 */
const FRONT_RUNNERS = 4;

/** The claims on each address and port of one family. */
export class Claims {
  /** The claims on each frontend id, with the strongest first. */
  readonly #byId = new Rankings<Frontend>(compareClaims);
  readonly #byService = new Map<string, readonly Frontend[]>();

  constructor(private readonly nodePortAddresses: readonly string[]) {}

  /** Returns all of a Service's claims, whether it won or lost them. */
  of(service: string): readonly Frontend[] {
    return this.#byService.get(service) ?? NONE;
  }

  winner(id: string): Frontend | undefined {
    const strongest = this.#byId.first(id);
    // The rules match addresses before NodePorts, so a claim that loses to a NodePort must be
    // omitted.
    const overruled = strongest?.address &&
      this.#overlapping(strongest).some((nodePort) => compareClaims(nodePort, strongest) < 0);
    return overruled ? undefined : strongest;
  }

  *winners(): Generator<Frontend> {
    for (const id of this.#byId.keys()) {
      const winner = this.winner(id);
      if (winner) yield winner;
    }
  }

  conflictsOf(service: string): Conflict[] {
    return this.of(service).flatMap((loser) => {
      const winner = this.#overlapping(loser)
        .reduce((a, b) => compareClaims(a, b) <= 0 ? a : b, this.#byId.first(loser.id)!);
      return winner.service.key === service ? [] : [{ loser, winner }];
    });
  }

  /** Returns the Services whose claims overlap with this Service's, including itself. */
  rivalsOf(service: string): string[] {
    return this.#rivals(service, Infinity);
  }

  /** Returns the strongest rivals. Only they can win or lose when this Service changes. */
  frontRunnersOf(service: string): string[] {
    return this.#rivals(service, FRONT_RUNNERS);
  }

  /** Replaces a Service's claims, and records in `before` the old winner of each affected id. */
  set(
    service: string,
    claims: readonly Frontend[],
    before?: Map<string, Frontend | undefined>,
  ): void {
    const former = this.of(service);
    if (before) {
      const note = ({ id }: Frontend): unknown => before.has(id) || before.set(id, this.winner(id));
      for (const claim of former.concat(claims)) {
        note(claim);
        this.#overlapping(claim).forEach(note);
      }
    }
    for (const claim of former) this.#byId.delete(claim.id, claim);
    for (const claim of claims) this.#byId.add(claim.id, claim);
    if (claims.length) this.#byService.set(service, claims);
    else this.#byService.delete(service);
  }

  #rivals(service: string, mostForAnId: number): string[] {
    const ids = this.of(service).flatMap((own) => [own, ...this.#overlapping(own)]).map(({ id }) =>
      id
    );
    return distinct(ids).flatMap((id) => this.#byId.take(id, mostForAnId))
      .map((each) => each.service.key);
  }

  /**
   * Returns the strongest claim on each other id that matches the same packets. A NodePort overlaps
   * in this way with the same port on one of the node's addresses.
   */
  #overlapping({ address, port, servicePort: { protocol } }: Frontend): readonly Frontend[] {
    if (address && !this.nodePortAddresses.includes(address)) return NONE;
    return (address ? [undefined] : this.nodePortAddresses)
      .flatMap((other) => this.#byId.first(frontendId(other, protocol, port)) ?? NONE);
  }
}

/** A cluster IP wins, and then the oldest Service, so that every node picks the same winner. */
function compareClaims(a: Frontend, b: Frontend): number {
  return Number(b.type === "clusterIP") - Number(a.type === "clusterIP") ||
    a.service.created - b.service.created ||
    compareText(a.service.key, b.service.key) ||
    TYPE_RANK[a.type] - TYPE_RANK[b.type];
}

/** Gives each `healthCheckNodePort` to the oldest Service. Only manifests can assign one twice. */
export class HealthClaims {
  readonly #byPort = new Rankings<Service>((a, b) =>
    a.created - b.created || compareText(a.key, b.key)
  );
  readonly #byService = new Map<string, Service>();

  /** Returns the winner of the port that this Service requests in this family, if any. */
  winner(key: string, family: Family): Service | undefined {
    const service = this.#byService.get(key);
    const id = service && idOf(service, family);
    return id && idsOf(service).includes(id) ? this.#byPort.first(id) : undefined;
  }

  /** Returns the Services that may have won or lost a port through this change. */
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
