/** A ruleset in numbers, and what in it needs a person's attention. */
import { distinct, type Problem, sortedBy } from "../model/mod.ts";
import type { Ruleset } from "../nft/mod.ts";
import { type Backend, backendName, backendsInUse } from "../select/mod.ts";

export interface ServiceEndpoints {
  readonly service: string;
  readonly endpoints: readonly string[];
}

export interface Census {
  readonly counts: {
    readonly services: number;
    /** Addresses and ports in the rules. */
    readonly frontends: number;
    /** An address counts once for each Service that lists it. */
    readonly endpoints: number;
    readonly endpointsInUse: number;
    readonly servicesWithoutEndpoints: number;
  };
  readonly problems: readonly Problem[];
  /** Dead to probes. */
  readonly withdrawn: readonly ServiceEndpoints[];
  /** This node's pods, unconfirmed since a reboot. */
  readonly heldBack: readonly ServiceEndpoints[];
}

export function censusOf(ruleset: Ruleset | undefined): Census {
  const counts = {
    services: 0,
    frontends: 0,
    endpoints: 0,
    endpointsInUse: 0,
    servicesWithoutEndpoints: 0,
  };
  const problems: Problem[] = [];
  const withdrawn: ServiceEndpoints[] = [];
  const heldBack: ServiceEndpoints[] = [];
  if (!ruleset) return { counts, problems, withdrawn, heldBack };

  const { state, tables } = ruleset;
  for (const service of sortedBy(state.services.keys(), (key) => key)) {
    const frontends = tables.flatMap(({ claims }) =>
      claims.of(service).filter((each) => claims.winner(each.id) === each)
    );
    const listed = state.slicesOf(service).flatMap(({ endpoints }) => endpoints);
    const inUse = new Set(frontends.flatMap(backendsInUse).map(({ address }) => address));
    counts.services++;
    counts.frontends += frontends.length;
    counts.endpoints += new Set(listed.map(({ address }) => address)).size;
    counts.endpointsInUse += inUse.size;
    if (!inUse.size) counts.servicesWithoutEndpoints++;
    problems.push(...ruleset.problemsOf(service));

    const note = (list: ServiceEndpoints[], endpoints: string[]): void => {
      if (endpoints.length) list.push({ service, endpoints: distinct(endpoints) });
    };
    const overridden = (override: Backend["override"]): Backend[] =>
      frontends.flatMap(({ selection }) => [...selection.serving, ...selection.unused])
        .filter((each) => each.override === override);
    note(heldBack, overridden("held back").map(({ address }) => address));
    note(withdrawn, overridden("probe failed").map(backendName));
  }
  return { counts, problems, withdrawn, heldBack };
}
