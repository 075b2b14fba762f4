/** Decides which VIPs each LoadBalancer Service gets from the address pools. */
import type * as k8s from "@kubernetes/client-node";
import {
  type AddressRequest,
  addressRequestOf,
  balancerOf,
  compareText,
  distinct,
  type Family,
  FAMILY_NAMES,
  familyOf,
  inFamily,
  isOurBalancer,
  namespacedKey,
  parseAddress,
  sameJson,
  type Service,
} from "../../model/mod.ts";
import { type Allocation, type Allocations, MAX_ALLOCATIONS } from "./allocations.ts";
import { addressesIn, poolContains } from "./range.ts";

/**
 * Such an address is probably a subnet's first or broadcast address, so it is given only on
 * request.
 */
const EDGE_OF_SUBNET = /\.(?:0|255)$|::$/;

/** A Service as the controller sees it. */
export interface PoolService {
  readonly key: string;
  readonly uid: string;
  /** The Service's resourceVersion. */
  readonly version: string;
  readonly created: string;
  readonly balancer: Service["balancer"];
  readonly families: readonly Family[];
  /** If false, a VIP in the Service's first family is enough. */
  readonly needsEveryFamily: boolean;
  readonly request?: AddressRequest;
  /** The addresses in the Service's status. */
  readonly addresses: readonly string[];
  readonly externalIPs: readonly string[];
}

export interface Policy {
  readonly pools: readonly string[];
  readonly takesClassless: boolean;
}

export interface Denial {
  readonly reason: "InvalidValue" | "AddressOutsidePools" | "AddressInUse" | "PoolExhausted";
  readonly message: string;
}

export interface Plan {
  readonly allocations: Allocations;
  readonly changesAllocations: boolean;
  /** The statuses to write, after the allocations have been written. */
  readonly assignments: ReadonlyMap<PoolService, readonly string[]>;
  readonly denials: ReadonlyMap<PoolService, Denial>;
  /** The plan is safe only if these Services were read after the allocations were. */
  readonly dependsOn: ReadonlySet<string>;
}

export function planAddresses(
  services: Iterable<PoolService>,
  before: Allocations,
  policy: Policy,
): Plan {
  const all = [...services]
    .sort((a, b) => compareText(a.created, b.created) || compareText(a.key, b.key));
  const ours = all.filter(({ balancer }) => isOurBalancer(balancer, policy.takesClassless));
  const allocator = new Allocator(all, ours, before, policy.pools);
  const [assignments, denials] = [
    new Map<PoolService, readonly string[]>(),
    new Map<PoolService, Denial>(),
  ];
  for (const service of ours) {
    const current = service.addresses.filter((each) => allocator.isAllocatedTo(service, each));
    const outcome = allocator.choose(service, current);
    if (!Array.isArray(outcome)) denials.set(service, outcome);
    // A Service whose request cannot be met keeps the VIPs that it has.
    const addresses = Array.isArray(outcome) ? outcome : current;
    if (sameJson(addresses, service.addresses)) continue;
    assignments.set(service, addresses);
    for (const address of addresses) {
      if (!current.includes(address)) allocator.allocate(service, address);
    }
  }
  const { entries: allocations } = allocator;
  const gone = [...before].filter(([address, entry]) => allocations.get(address) !== entry);
  return {
    allocations,
    changesAllocations: gone.length > 0 || allocations.size !== before.size,
    assignments,
    denials,
    dependsOn: new Set([
      ...gone.map(([, { service }]) => service),
      ...assignments.keys().map(({ key }) => key),
    ]),
  };
}

/** Works out the new allocations during one round. */
class Allocator {
  readonly entries = new Map<string, Allocation>();
  /** External IPs, and the addresses that other load balancers have given. */
  readonly #others = new Map<string, PoolService>();
  readonly #requested: ReadonlySet<string | undefined>;
  /**
   * VIPs that an earlier round or another controller has allocated, and that may not be in the
   * Service's status yet. Keyed by the Service's UID.
   */
  readonly #pending = new Map<string, string[]>();
  /** The search for free addresses continues where it stopped, so a round scans the pools once. */
  readonly #unused = new Map<Family, { readonly rest: Iterator<string>; next?: string }>();

  constructor(
    all: readonly PoolService[],
    ours: readonly PoolService[],
    before: Allocations,
    private readonly pools: readonly string[],
  ) {
    const byUid = new Map(all.map((each) => [each.uid, each]));
    for (const [address, entry] of before) {
      const service = byUid.get(entry.uid);
      const isPending = service?.version === entry.version;
      // Keep the allocation while the Service is unchanged, because the controller that made it may
      // still write the status.
      if (service?.addresses.includes(address) || isPending) this.entries.set(address, entry);
      if (isPending) {
        this.#pending.set(entry.uid, [...this.#pending.get(entry.uid) ?? [], address]);
      }
    }
    const isOurs = new Set(ours);
    for (const service of all) {
      for (const address of service.externalIPs) this.#others.set(address, service);
      for (const address of service.addresses) {
        if (!isOurs.has(service)) this.#others.set(address, service);
        // Adopt a VIP that an earlier load balancer gave, or whose allocation was lost.
        else if (!this.entries.has(address) && this.#isInPools(address)) {
          this.allocate(service, address);
        }
      }
    }
    this.#requested = new Set(
      ours.flatMap(({ request }) => request?.items.map(parseAddress) ?? []),
    );
  }

  isAllocatedTo({ uid }: PoolService, address: string): boolean {
    return this.entries.get(address)?.uid === uid;
  }

  allocate({ key: service, uid, version }: PoolService, address: string): void {
    const entry = { service, uid, version };
    if (!sameJson(entry, this.entries.get(address))) this.entries.set(address, entry);
  }

  choose(service: PoolService, current: readonly string[]): string[] | Denial {
    const outcome = service.request
      ? this.#chooseRequested(service)
      : this.#chooseFree(service, current);
    if (!Array.isArray(outcome)) return outcome;
    const added = outcome.filter((each) => !this.entries.has(each)).length;
    if (!added || this.entries.size + added <= MAX_ALLOCATIONS) return outcome;
    const message = `The controller allocates at most ${MAX_ALLOCATIONS} VIPs: delete a Service`;
    return { reason: "PoolExhausted", message };
  }

  #chooseRequested(service: PoolService): string[] | Denial {
    const { origin, items } = service.request!;
    for (const item of items) {
      const address = parseAddress(item);
      const deny = (reason: Denial["reason"], why: string): Denial => ({
        reason,
        message: `${origin} asks for ${address ?? JSON.stringify(item.slice(0, 80))}, ${why}`,
      });
      if (!address) {
        return deny("InvalidValue", "which is not an IP address: separate addresses with commas");
      }
      if (!service.families.includes(familyOf(address))) {
        const version = FAMILY_NAMES[familyOf(address)];
        return deny("InvalidValue", `but the Service has no ${version}: add it to ipFamilies`);
      }
      if (this.isAllocatedTo(service, address)) continue;
      if (!this.#isInPools(address)) {
        const fix = `ask for one in ${this.pools.join(", ")}, or add it to addressPools`;
        return deny("AddressOutsidePools", `which is outside the pools: ${fix}`);
      }
      const other = this.#others.get(address);
      const owner = this.entries.get(address)?.service ?? (other !== service && other?.key);
      if (owner) return deny("AddressInUse", `which ${owner} has: ask for another, or free it`);
    }
    return distinct(items.map((item) => parseAddress(item)!));
  }

  #chooseFree(service: PoolService, current: readonly string[]): string[] | Denial {
    const addresses = current.filter((each) => service.families.includes(familyOf(each)));
    for (const [i, family] of service.families.entries()) {
      if (inFamily(family, addresses).length) continue;
      const address = inFamily(family, this.#pending.get(service.uid))[0] ??
        this.#nextFree(family);
      if (address) addresses.push(address);
      else if (i === 0 || service.needsEveryFamily) {
        const version = FAMILY_NAMES[family];
        const cause = inFamily(family, this.pools).length
          ? `The pools have no free ${version} address`
          : `There is no ${version} pool`;
        return { reason: "PoolExhausted", message: `${cause}: add a range to addressPools` };
      }
    }
    return addresses;
  }

  /** Returns the same address again until that address is allocated. */
  #nextFree(family: Family): string | undefined {
    const unused = this.#unused.get(family) ??
      { rest: inFamily(family, this.pools).values().flatMap(addressesIn) };
    this.#unused.set(family, unused);
    const isTaken = (address: string): boolean =>
      this.entries.has(address) || this.#others.has(address) || this.#requested.has(address) ||
      EDGE_OF_SUBNET.test(address);
    unused.next ??= unused.rest.next().value;
    while (unused.next && isTaken(unused.next)) unused.next = unused.rest.next().value;
    return unused.next;
  }

  #isInPools(address: string): boolean {
    return this.pools.some((pool) => poolContains(pool, address));
  }
}

export function poolServiceOf(api: k8s.V1Service): PoolService {
  const { metadata, spec, status } = api;
  const valid = (texts: readonly (string | undefined)[] = []): string[] =>
    texts.flatMap((text) => parseAddress(text ?? "") ?? []);
  return {
    key: namespacedKey(metadata),
    uid: metadata?.uid ?? "",
    version: metadata?.resourceVersion ?? "",
    created: String(metadata?.creationTimestamp),
    balancer: balancerOf(spec),
    families: valid(spec?.clusterIPs).map(familyOf),
    needsEveryFamily: spec?.ipFamilyPolicy === "RequireDualStack",
    request: addressRequestOf(api),
    addresses: valid(status?.loadBalancer?.ingress?.map(({ ip }) => ip)),
    externalIPs: valid(spec?.externalIPs),
  };
}

/** Whether a Service has or wants an address outside the cluster. */
export function mattersToPools({ spec }: k8s.V1Service): boolean {
  return spec?.type === "LoadBalancer" || Boolean(spec?.externalIPs?.length);
}
