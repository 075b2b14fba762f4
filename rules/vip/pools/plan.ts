/** Which addresses each Service should have. */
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
import { type Allocations, type Entry, MAX_ENTRIES } from "./allocations.ts";
import { addressesIn, poolContains } from "./range.ts";

export interface Policy {
  readonly pools: readonly string[];
  readonly takesClassless: boolean;
}

export interface Denial {
  readonly reason: "InvalidValue" | "AddressOutsidePools" | "AddressInUse" | "PoolExhausted";
  readonly message: string;
}

export interface Plan {
  readonly ledger: Allocations;
  readonly changesLedger: boolean;
  /** The statuses to write, once the ledger is. */
  readonly grants: ReadonlyMap<Applicant, readonly string[]>;
  readonly denials: ReadonlyMap<Applicant, Denial>;
  /** The plan is safe only if these Services were read after the ledger was. */
  readonly dependsOn: ReadonlySet<string>;
}

/** Most likely a subnet's own address or its broadcast, and given only on request. */
const EDGE_OF_SUBNET = /\.(?:0|255)$|::$/;

export function planAddresses(
  services: Iterable<Applicant>,
  before: Allocations,
  policy: Policy,
): Plan {
  const all = [...services]
    .sort((a, b) => compareText(a.created, b.created) || compareText(a.key, b.key));
  const ours = all.filter(({ balancer }) => isOurBalancer(balancer, policy.takesClassless));
  const book = new Book(all, ours, before, policy.pools);
  const [grants, denials] = [new Map<Applicant, readonly string[]>(), new Map<Applicant, Denial>()];
  for (const service of ours) {
    const current = service.addresses.filter((each) => book.isEnteredFor(service, each));
    const outcome = book.choose(service, current);
    if (!Array.isArray(outcome)) denials.set(service, outcome);
    // A request that cannot be met takes nothing away.
    const addresses = Array.isArray(outcome) ? outcome : current;
    if (sameJson(addresses, service.addresses)) continue;
    grants.set(service, addresses);
    for (const address of addresses) if (!current.includes(address)) book.enter(service, address);
  }
  const { entries: ledger } = book;
  const gone = [...before].filter(([address, entry]) => ledger.get(address) !== entry);
  return {
    ledger,
    changesLedger: gone.length > 0 || ledger.size !== before.size,
    grants,
    denials,
    dependsOn: new Set([
      ...gone.map(([, { service }]) => service),
      ...grants.keys().map(({ key }) => key),
    ]),
  };
}

/** The ledger while it is being rewritten. */
class Book {
  readonly entries = new Map<string, Entry>();
  /** Addresses that Services have by other means than ours. */
  readonly #others = new Map<string, Applicant>();
  readonly #requested: ReadonlySet<string | undefined>;
  /** Entered by an earlier round, or another controller, and not yet in the status. By UID. */
  readonly #promised = new Map<string, string[]>();
  /** One pass over the pools serves the whole round. */
  readonly #unused = new Map<Family, { readonly rest: Iterator<string>; next?: string }>();

  constructor(
    all: readonly Applicant[],
    ours: readonly Applicant[],
    before: Allocations,
    private readonly pools: readonly string[],
  ) {
    const byUid = new Map(all.map((each) => [each.uid, each]));
    for (const [address, entry] of before) {
      const service = byUid.get(entry.uid);
      const isPromised = service?.version === entry.version;
      // While the Service is unchanged, whoever made the entry may still write its status.
      if (service?.addresses.includes(address) || isPromised) this.entries.set(address, entry);
      if (isPromised) {
        this.#promised.set(entry.uid, [...this.#promised.get(entry.uid) ?? [], address]);
      }
    }
    const isOurs = new Set(ours);
    for (const service of all) {
      for (const address of service.externalIPs) this.#others.set(address, service);
      for (const address of service.addresses) {
        if (!isOurs.has(service)) this.#others.set(address, service);
        // From before this controller, or from before the ledger was lost.
        else if (!this.entries.has(address) && this.#isInPools(address)) {
          this.enter(service, address);
        }
      }
    }
    this.#requested = new Set(
      ours.flatMap(({ request }) => request?.items.map(parseAddress) ?? []),
    );
  }

  isEnteredFor({ uid }: Applicant, address: string): boolean {
    return this.entries.get(address)?.uid === uid;
  }

  enter({ key: service, uid, version }: Applicant, address: string): void {
    const entry = { service, uid, version };
    if (!sameJson(entry, this.entries.get(address))) this.entries.set(address, entry);
  }

  choose(service: Applicant, current: readonly string[]): string[] | Denial {
    const outcome = service.request ? this.#asked(service) : this.#anyFree(service, current);
    if (!Array.isArray(outcome)) return outcome;
    const added = outcome.filter((each) => !this.entries.has(each)).length;
    if (!added || this.entries.size + added <= MAX_ENTRIES) return outcome;
    const message = `The controller gives at most ${MAX_ENTRIES} addresses: delete a Service`;
    return { reason: "PoolExhausted", message };
  }

  #asked(service: Applicant): string[] | Denial {
    const { origin, items } = service.request!;
    for (const item of items) {
      const address = parseAddress(item);
      const deny = (reason: Denial["reason"], why: string): Denial => ({
        reason,
        message: `${origin} asks for ${address ?? JSON.stringify(item.slice(0, 80))}, ${why}`,
      });
      if (!address) return deny("InvalidValue", "which is no IP address: list them with commas");
      if (!service.families.includes(familyOf(address))) {
        const version = FAMILY_NAMES[familyOf(address)];
        return deny("InvalidValue", `but the Service has no ${version}: add it to ipFamilies`);
      }
      if (this.isEnteredFor(service, address)) continue;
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

  #anyFree(service: Applicant, current: readonly string[]): string[] | Denial {
    const addresses = current.filter((each) => service.families.includes(familyOf(each)));
    for (const [i, family] of service.families.entries()) {
      if (inFamily(family, addresses).length) continue;
      const address = inFamily(family, this.#promised.get(service.uid))[0] ??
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

  /** It stays the next until it is entered. */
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

/** A Service as the controller sees it. */

export interface Applicant {
  readonly key: string;
  readonly uid: string;
  /** Its resourceVersion. */
  readonly version: string;
  readonly created: string;
  readonly balancer: Service["balancer"];
  readonly families: readonly Family[];
  /** Otherwise an address of its first family is enough. */
  readonly needsEveryFamily: boolean;
  readonly request?: AddressRequest;
  /** In its status now. */
  readonly addresses: readonly string[];
  readonly externalIPs: readonly string[];
}

export function applicantOf(api: k8s.V1Service): Applicant {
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

/** Whether it has or wants an address outside the cluster. */
export function mattersToPools({ spec }: k8s.V1Service): boolean {
  return spec?.type === "LoadBalancer" || Boolean(spec?.externalIPs?.length);
}
