/** The endpoints that stay usable although the cluster has written them off, and what ends that. */
import type { AppliedChange, ClusterState, Endpoint, Host, NodeContext } from "../model/mod.ts";
import { nearnessOf } from "../select/nearness.ts";
import {
  mergeOverrides,
  type Overrides,
  podKey,
  unconfirmedLocalPods,
} from "../select/overrides.ts";
import { holdId, type WriteOff } from "./marked_unready.ts";

/** Plain JSON, since it is saved as it is. */
export interface Hold {
  readonly service: string;
  /** As the cluster lists it now. */
  address: string;
  readonly uid?: string;
  readonly node?: string;
  /** The boot of this node in which that address was last known to be the pod's. */
  boot?: string;
  /** How much of its grace has run. */
  spentMs: number;
}

export const HOLD_ENDINGS = [
  "serving",
  "gone",
  "address_taken",
  "not_answering",
  "expired",
] as const;
export type HoldEnding = typeof HOLD_ENDINGS[number];

export class HoldList {
  /** Raised by each change but the running of a grace. */
  revision = 0;
  /** By Service, and then by `holdId`. */
  readonly #holds = new Map<string, Map<string, Hold>>();

  constructor(
    private readonly boot: string | undefined,
    private readonly ended: (hold: Hold, why: HoldEnding) => void = () => {},
  ) {}

  get isEmpty(): boolean {
    return this.#holds.size === 0;
  }

  services(): Iterable<string> {
    return this.#holds.keys();
  }

  all(): Hold[] {
    return [...this.#holds.values().flatMap((ofService) => ofService.values())];
  }

  /** Call `review` afterwards. */
  add(hold: Hold): void {
    const ofService = this.#holds.get(hold.service) ?? new Map();
    this.#holds.set(hold.service, ofService.set(holdId(hold.service, hold), hold));
    this.revision++;
  }

  end(hold: Hold, why: HoldEnding): void {
    const ofService = this.#holds.get(hold.service);
    if (!ofService?.delete(holdId(hold.service, hold))) return;
    if (!ofService.size) this.#holds.delete(hold.service);
    this.revision++;
    this.ended(hold, why);
  }

  /** Follows what the cluster now says of these Services' held pods, as of this boot or not. */
  review(services: Iterable<string>, state: ClusterState, isOfThisBoot = true): void {
    for (const service of [...services]) {
      const holds = this.#holds.get(service);
      if (!holds) continue;
      const endpoints = state.slicesOf(service).flatMap((slice) => slice.endpoints);
      const listings = Map.groupBy(endpoints, (each) => holdId(service, each));
      for (const [id, hold] of holds) {
        const listed = listings.get(id);
        if (!listed) this.end(hold, "gone");
        else if (listed.some(({ state }) => state !== "unready")) this.end(hold, "serving");
        else if (!listed.some(({ address }) => address === hold.address)) {
          // Its kubelet reports a new address before it reports the pod ready.
          [hold.address, hold.boot] = [listed[0].address, isOfThisBoot ? this.boot : undefined];
          this.revision++;
        }
      }
    }
  }

  /** Ends those whose address is newly listed for another pod, unless `isSafe` knows better. */
  endReused(changes: readonly AppliedChange[], isSafe: (hold: Hold) => boolean): void {
    const newcomers = changes.flatMap(({ before, object }) => {
      if (object?.kind !== "EndpointSlice") return [];
      const known = new Set(before?.kind === "EndpointSlice" ? before.endpoints.map(podKey) : []);
      return object.endpoints.filter((each) => each.uid && !known.has(podKey(each)));
    });
    if (!newcomers.length) return;
    const byAddress = Map.groupBy(newcomers, ({ address }) => address);
    for (const hold of this.all()) {
      const isReused = hold.uid && byAddress.get(hold.address)?.some(({ uid }) => uid !== hold.uid);
      if (isReused && !isSafe(hold)) this.end(hold, "address_taken");
    }
  }

  /** Unless addresses are trusted, a hold from an earlier boot vouches for none of this node's. */
  overrides(state: ClusterState, context: NodeContext, host: Host, trusts: boolean): Overrides {
    const byPod = Map.groupBy(this.all(), podKey);
    const isOld = ({ boot }: Hold): boolean => !trusts && (!boot || boot !== this.boot);
    const held: Overrides = new Map(
      byPod.entries().map(([key, holds]) => [key, {
        heldFor: holds.map(({ service }) => service),
        predatesBoot: holds.some(isOld),
      }]),
    );
    const old = this.all().filter(isOld).map((hold): Endpoint => ({ ...hold, state: "unready" }));
    return mergeOverrides([held, unconfirmedLocalPods(state, context, host, old)]);
  }
}

/** Leaves out other sites' endpoints where the Service could never be down to those. */
export function worthHolding(
  writeOffs: readonly WriteOff[],
  state: ClusterState,
  context: NodeContext,
): WriteOff[] {
  return [...Map.groupBy(writeOffs, ({ service }) => service)].flatMap(([key, ofService]) => {
    const service = state.services.get(key);
    const nearness = service && nearnessOf(service, state, context);
    if (!nearness) return ofService;
    const onSite = ofService.filter(({ endpoint }) => nearness.isOnSite(endpoint));
    const isServedOnSite = onSite.length ||
      state.slicesOf(key).some(({ endpoints }) =>
        endpoints.some((each) => each.state !== "unready" && nearness.isOnSite(each))
      );
    return isServedOnSite
      ? onSite
      : ofService.filter(({ endpoint }) => nearness.tierOf(endpoint) < Infinity);
  });
}
