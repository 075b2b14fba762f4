import { type Family, inFamily } from "../../rules/model/mod.ts";
import {
  AFFINITY_SET,
  affinityTokens,
  commandsOf,
  departedTokens,
  type Ruleset,
} from "../../rules/nft/mod.ts";
import { FIELD_SEPARATOR } from "../../rules/select/mod.ts";
import { restAfter } from "../async/mod.ts";
import { describeError, log } from "../log/mod.ts";
import type { Dataplane } from "./dataplane.ts";
import type { Committed } from "./reconciler.ts";

const ENTRIES_PER_TRANSACTION = 1000;
/** A dump can skip entries while packets are filling the set, so a sweep takes several passes. */
const MOST_PASSES = 4;

/**
 * Deletes the affinity entries of endpoints that have left. The rules already ignore them, but if
 * the endpoint returned, its clients would jump back from the endpoint that they moved to.
 */
export class AffinitySweeper {
  #ruleset?: Ruleset;
  #departed = new Set<string>();
  #checkAll = false;
  #isSweeping = false;

  constructor(private readonly dataplane: Dataplane) {}

  committed({ scope, changes, ruleset }: Committed): void {
    this.#ruleset = ruleset;
    if (scope === "full") this.#checkAll = true;
    const former = changes.flatMap(({ before }) => before?.affinitySeconds ? before : []);
    for (const [service, frontends] of Map.groupBy(former, ({ service }) => service.key)) {
      const now = ruleset.tables.flatMap(({ claims }) => claims.of(service));
      for (const token of departedTokens(frontends, now)) this.#departed.add(token);
    }
    if (!this.#isSweeping) this.#sweepAll();
  }

  async #sweepAll(): Promise<void> {
    this.#isSweeping = true;
    while (this.#checkAll || this.#departed.size) {
      const [checkAll, departed] = [this.#checkAll, this.#departed];
      [this.#checkAll, this.#departed] = [false, new Set()];
      const start = performance.now();
      try {
        for (const table of this.#ruleset!.tables) {
          const isAffected = checkAll || inFamily(table.family, [...departed]).length;
          let passes = isAffected && table.set(AFFINITY_SET) ? MOST_PASSES : 0;
          while (passes-- && await this.#sweep(table.family, departed, checkAll));
        }
      } catch (error) {
        // The set may have been deleted with its last Service. Any remaining entries expire.
        log.debug("Cannot delete the affinity entries of removed endpoints", {
          error: describeError(error),
        });
      }
      await restAfter(start);
    }
    this.#isSweeping = false;
  }

  /** Returns how many entries it deleted. */
  async #sweep(family: Family, departed: ReadonlySet<string>, checkAll: boolean): Promise<number> {
    const { dataplane } = this;
    const tokenOf = ({ key }: { key: string }): string => key.split(FIELD_SEPARATOR)[1];
    const isSuspect = (entry: { key: string }): boolean => checkAll || departed.has(tokenOf(entry));
    let stale = await dataplane.readElements(family, AFFINITY_SET, isSuspect);
    if (checkAll && stale.length) {
      const frontends = this.#ruleset!.table(family)?.claims.winners() ?? [];
      const inUse = affinityTokens(frontends);
      stale = stale.filter((entry) => departed.has(tokenOf(entry)) || !inUse.has(tokenOf(entry)));
    }
    for (let i = 0; i < stale.length; i += ENTRIES_PER_TRANSACTION) {
      const entries = stale.slice(i, i + ENTRIES_PER_TRANSACTION)
        .map(({ key }) => ({ set: AFFINITY_SET, key }));
      // Add the entries first, since deleting one that has just expired would fail the transaction.
      const edits = [{ family, add: entries }, { family, remove: entries }];
      await dataplane.apply(edits.flatMap(commandsOf));
    }
    return stale.length;
  }
}
