import { compareText, distinct } from "../model/mod.ts";
import { Rankings } from "../model/rankings.ts";
import { type Frontend, frontendId, type FrontendType } from "./frontends.ts";

/** One address and port: who served it, and who does now. */
export interface FrontendChange {
  readonly before?: Frontend;
  readonly after?: Frontend;
}

export interface Conflict {
  readonly loser: Frontend;
  readonly winner: Frontend;
}

/** Within one Service: a load balancer IP that is also an external IP keeps its source ranges. */
const TYPE_RANK: Record<FrontendType, number> = {
  clusterIP: 0,
  loadBalancer: 1,
  externalIP: 2,
  nodePort: 3,
};
const NONE: readonly Frontend[] = [];
/** Those further back lose whoever wins. Telling each of each new winner would be quadratic. */
const FRONT_RUNNERS = 4;

/** Who gets each address and port of one family, where several Services may ask for it. */
export class Claims {
  /** The strongest claim first. */
  readonly #byId = new Rankings<Frontend>(compareClaims);
  readonly #byService = new Map<string, readonly Frontend[]>();

  constructor(private readonly nodePortAddresses: readonly string[]) {}

  /** Won or lost. */
  of(service: string): readonly Frontend[] {
    return this.#byService.get(service) ?? NONE;
  }

  winner(id: string): Frontend | undefined {
    const strongest = this.#byId.first(id);
    // The rules look at addresses first, so one that loses to a NodePort has to stay out of them.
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

  /** The Services whose claims meet this one's, itself included. */
  rivalsOf(service: string): string[] {
    return this.#rivals(service, Infinity);
  }

  /** The strongest of those: only they can win or lose anything by a change to this one. */
  frontRunnersOf(service: string): string[] {
    return this.#rivals(service, FRONT_RUNNERS);
  }

  /** Replaces a Service's claims. `before` gains the former winner of each id that may change. */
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
   * A NodePort and the same port of a node's address have different ids but the same packets.
   * This is the strongest claim on each such id.
   */
  #overlapping({ address, port, servicePort: { protocol } }: Frontend): readonly Frontend[] {
    if (address && !this.nodePortAddresses.includes(address)) return NONE;
    return (address ? [undefined] : this.nodePortAddresses)
      .flatMap((other) => this.#byId.first(frontendId(other, protocol, port)) ?? NONE);
  }
}

/** A cluster IP first, then the oldest Service: the same answer on every node. */
function compareClaims(a: Frontend, b: Frontend): number {
  return Number(b.type === "clusterIP") - Number(a.type === "clusterIP") ||
    a.service.created - b.service.created ||
    compareText(a.service.key, b.service.key) ||
    TYPE_RANK[a.type] - TYPE_RANK[b.type];
}
