/**
 * A hold keeps an endpoint in use through the reconnection, although the cluster marked it unready
 * while its node was unreachable. This is the list of holds, and the changes that end one.
 */
import type { AppliedChange, ClusterState, Endpoint, Host, NodeContext } from "../model/mod.ts";
import { nearnessOf } from "../select/nearness.ts";
import {
  mergeOverrides,
  type Overrides,
  podKey,
  unconfirmedLocalPods,
} from "../select/overrides.ts";
import { holdId, type UnreadyMark } from "./marked_unready.ts";

/** A hold is saved as it is, so it must be plain JSON. */
export interface Hold {
  readonly service: string;
  /** The address at which the cluster lists the pod now. */
  address: string;
  readonly uid?: string;
  readonly node?: string;
  /** This node's boot ID when that address was last known to be the pod's. */
  boot?: string;
  /** How much of `--reconnect-grace` it has used. */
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
  /** This increases with every change, except one to `spentMs`. */
  revision = 0;
  /** The holds by Service, and then by `holdId`. */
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

  /** Call `review` afterwards, since the cluster may already list the pod differently. */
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

  /**
   * Ends or updates these Services' holds to match the state. `isOfThisBoot` is false if the
   * addresses in the state may be from before this node's reboot.
   */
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
          // A kubelet reports a pod's new address before it reports the pod ready.
          [hold.address, hold.boot] = [listed[0].address, isOfThisBoot ? this.boot : undefined];
          this.revision++;
        }
      }
    }
  }

  /** Ends each hold whose address is newly listed for another pod, unless `isSafe` exempts it. */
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

  /**
   * A local pod whose hold is from an earlier boot may have lost its address, so it is also
   * unconfirmed, unless `trustsAddresses`.
   */
  overrides(
    state: ClusterState,
    context: NodeContext,
    host: Host,
    trustsAddresses: boolean,
  ): Overrides {
    const byPod = Map.groupBy(this.all(), podKey);
    const isOld = ({ boot }: Hold): boolean => !trustsAddresses && (!boot || boot !== this.boot);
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

/**
 * Leaves out the endpoints that the Service's topology would never use: those in no tier, and those
 * on other sites while this site has some.
 */
export function worthHolding(
  marks: readonly UnreadyMark[],
  state: ClusterState,
  context: NodeContext,
): UnreadyMark[] {
  return [...Map.groupBy(marks, ({ service }) => service)].flatMap(([key, ofService]) => {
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
