/** The entry point of rendering: turns the state into tables, and its changes into edits. */
import {
  type ClusterState,
  type Family,
  FAMILY_NAMES,
  familyOf,
  hasNodePortsEverywhere,
  isLoopback,
  joinHostPort,
  type NodeContext,
  type Problem,
  type Protocol,
} from "../model/mod.ts";
import {
  type Candidates,
  changedAddresses,
  type Conflict,
  type Frontend,
  type FrontendChange,
  frontendId,
  frontendsOf,
  HealthClaims,
  nearnessOf,
  NO_OVERRIDES,
  type Overrides,
  vipNearnessOf,
} from "../select/mod.ts";
import type { TableEdit } from "./diff/edit.ts";
import { Table } from "./diff/table.ts";

/** Whether the host's routes deliver an address to the host itself. */
export type IsOwn = (address: string) => boolean;

export interface RulesetUpdate {
  readonly edits: readonly TableEdit[];
  readonly changes: readonly FrontendChange[];
  /** The Services for which a problem may have begun or ended. */
  readonly affected: ReadonlySet<string>;
}

/** The rules that the kernel should have for a cluster's state on one node. */
export class Ruleset {
  readonly tables: readonly Table[];
  readonly healthClaims = new HealthClaims();

  constructor(
    readonly state: ClusterState,
    readonly context: NodeContext,
    public overrides: Overrides = NO_OVERRIDES,
    /** The kernel's error message for each Service whose rules it refuses. */
    readonly leftOut: ReadonlyMap<string, string> = new Map(),
  ) {
    this.tables = context.families
      .map((family) => new Table(family, context, this.#claims(family, state.services.keys())));
    state.services.forEach((service, key) => this.healthClaims.set(key, service));
  }

  table(family: Family): Table | undefined {
    return this.tables.find((table) => table.family === family);
  }

  /** Returns the frontend that serves a packet to this destination. */
  find(address: string, protocol: Protocol, port: number, isOwn?: IsOwn): Frontend | undefined {
    const claims = this.table(familyOf(address))?.claims;
    const onAddress = claims?.winner(frontendId(address, protocol, port));
    if (onAddress) return onAddress;
    const nodePort = claims?.winner(frontendId(undefined, protocol, port));
    return nodePort && this.servesNodePorts(address, isOwn) ? nodePort : undefined;
  }

  servesNodePorts(address: string, isOwn?: IsOwn): boolean {
    return this.context.nodePortAddresses.includes(address) ||
      hasNodePortsEverywhere(familyOf(address), this.context) && !isLoopback(address) &&
        isOwn?.(address) === true;
  }

  /** Yields the frontends that are in the rules, which are the winners of their claims. */
  *frontends(): Generator<Frontend> {
    for (const table of this.tables) yield* table.claims.winners();
  }

  candidates(service: string, family: Family): Candidates {
    const { state, overrides, context } = this;
    const known = state.services.get(service);
    const nearness = known && nearnessOf(known, state, context);
    const vipNearness = known && vipNearnessOf(known, state, context);
    const all = state.slicesOf(service);
    // As in kube-proxy, a headless slice gets no traffic even if its Service has a cluster IP.
    const slices = known && all.some(({ headless }) => headless)
      ? all.filter(({ headless }) => !headless)
      : all;
    return { service, slices, family, overrides, context, nearness, vipNearness };
  }

  /** Renders the `changed` Services again, and those whose endpoints have different overrides. */
  update(changed: ReadonlySet<string>, overrides = this.overrides): RulesetUpdate {
    const services = this.state.servicesWith(changedAddresses(this.overrides, overrides)).union(
      changed,
    );
    this.overrides = overrides;
    const affected = new Set(services);
    // Rivals matter only if the Service itself changed, since endpoints win or lose no address.
    const reranked = [...services].filter((key) => !this.#isInRules(key));
    const addRivals = ({ claims }: Table): void => {
      for (const key of reranked) {
        for (const rival of claims.frontRunnersOf(key)) affected.add(rival);
      }
    };
    this.tables.forEach(addRivals);
    const updates = this.tables.map((table) => table.update(this.#claims(table.family, services)));
    this.tables.forEach(addRivals);
    for (const key of services) {
      const rivals = this.healthClaims.set(key, this.state.services.get(key));
      for (const rival of rivals) affected.add(rival);
    }
    return {
      edits: updates.map(({ edit }) => edit),
      changes: updates.flatMap(({ changes }) => changes),
      affected,
    };
  }

  problemsOf(key: string): Problem[] {
    const service = this.state.anyService(key);
    if (!service) return [];
    const problems: Problem[] = [];
    const note = (reason: Problem["reason"], message: string): void => {
      problems.push({ service: key, reason, message });
    };

    for (const flaw of service.flaws ?? []) note("InvalidValue", flaw);
    for (const slice of this.state.slicesOf(key)) {
      for (const flaw of slice.flaws ?? []) note("InvalidValue", `In ${slice.key}: ${flaw}`);
    }
    for (const { family, claims } of this.tables) {
      for (const conflict of claims.conflictsOf(key)) note("AddressConflict", describe(conflict));
      if (claims.of(key).some(({ sourceRanges }) => sourceRanges?.length === 0)) {
        const version = FAMILY_NAMES[family];
        note(
          "InvalidValue",
          `The Service has no valid ${version} source range, so its ${version} load balancer IPs ` +
            "admit no one: add one to loadBalancerSourceRanges",
        );
      }
    }
    const winners = this.tables.map(({ family }) => this.healthClaims.winner(key, family));
    const older = winners.find((each) => each && each.key !== key);
    if (older) {
      note(
        "AddressConflict",
        `healthCheckNodePort ${older.healthCheckNodePort} goes to ${older.key}, which is older: ` +
          "give one of them another",
      );
    }
    if (service.affinitySeconds && !this.context.affinity) {
      note(
        "AffinityUnavailable",
        "Served without ClientIP affinity for as long as the kernel refuses its rules. " +
          "Recent kernels refuse them in a user namespace: run edgeproxy outside one",
      );
    }
    const refusal = this.leftOut.get(key);
    if (refusal !== undefined) {
      note(
        "RejectedByKernel",
        `Left out of the rules, and retried periodically: the kernel said "${refusal}"`,
      );
    }
    return problems;
  }

  /** Whether the tables' claims were made from the current version of the Service. */
  #isInRules(key: string): boolean {
    const service = this.leftOut.has(key) ? undefined : this.state.services.get(key);
    return this.tables.some(({ claims }) => service && claims.of(key)[0]?.service === service);
  }

  *#claims(family: Family, keys: Iterable<string>): Generator<[string, Frontend[]]> {
    for (const key of keys) {
      const service = this.leftOut.has(key) ? undefined : this.state.services.get(key);
      yield [key, service ? frontendsOf(service, this.candidates(key, family)) : []];
    }
  }
}

function describe({ loser, winner }: Conflict): string {
  const address = loser.address ?? winner.address;
  const where = address ? joinHostPort(address, loser.port) : `NodePort ${loser.port}`;
  const why = winner.type === "clusterIP" ? "whose cluster IP it is" : "which is older";
  return `${where}/${loser.servicePort.protocol} goes to ${winner.service.key}, ${why}: ` +
    "give one of them another address or port";
}
