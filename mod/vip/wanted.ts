import { compareText, sameJson, vipsOf } from "../../rules/model/mod.ts";
import type { Ruleset } from "../../rules/nft/mod.ts";
import { type Fitness, fitnessFor, jointFitness } from "../../rules/vip/fitness.ts";

export interface WantedAddress {
  readonly address: string;
  readonly services: readonly string[];
  readonly fitness: Fitness;
}

interface Wish {
  readonly address: string;
  readonly service: string;
  readonly created: number;
  readonly fitness: Fitness;
}

/** The Services' addresses that lie on this node's LANs, kept up to date a Service at a time. */
export class Wanted {
  readonly #byService = new Map<string, readonly Wish[]>();
  /** Absent once a wish has changed, which most changes of endpoints do not bring about. */
  #list?: WantedAddress[];

  /** With no `services`, all have changed. Returns whether any of them is or was of concern. */
  update(ruleset: Ruleset, services?: Iterable<string>): boolean {
    let isOfConcern = !services;
    if (!services) {
      this.#byService.clear();
      this.#list = undefined;
    }
    for (const key of services ?? ruleset.state.services.keys()) {
      const wishes = wishesOf(ruleset, key);
      const former = this.#byService.get(key);
      if (!former && !wishes.length) continue;
      isOfConcern = true;
      if (sameJson(former, wishes)) continue;
      this.#list = undefined;
      if (wishes.length) this.#byService.set(key, wishes);
      else this.#byService.delete(key);
    }
    return isOfConcern;
  }

  /** Those of the oldest Services first, and so in the same order on every node. */
  list(): WantedAddress[] {
    return this.#list ??= this.#collect();
  }

  #collect(): WantedAddress[] {
    const wishes = [...this.#byService.values()].flat()
      .sort((a, b) => a.created - b.created || compareText(a.service, b.service));
    return Array.from(Map.groupBy(wishes, ({ address }) => address), ([address, sharing]) => ({
      address,
      services: sharing.map(({ service }) => service),
      fitness: jointFitness(sharing.map(({ fitness }) => fitness)),
    }));
  }
}

/** Only for addresses on which the rules serve it. Its problems say why they do not on others. */
function wishesOf(ruleset: Ruleset, key: string): Wish[] {
  const service = ruleset.state.services.get(key);
  const addresses = service ? vipsOf(service, ruleset.context.lan) : [];
  if (!addresses.length) return [];
  const served = ruleset.tables.flatMap(({ claims }) =>
    claims.of(key).filter((each) => each.type === "loadBalancer" && claims.winner(each.id) === each)
  );
  const byAddress = Map.groupBy(served, ({ address }) => address);
  return addresses.filter((address) => byAddress.has(address)).map((address) => ({
    address,
    service: key,
    created: service!.created,
    fitness: fitnessFor(byAddress.get(address)!),
  }));
}
