import type {
  ClusterObject,
  EndpointSlice,
  Kind,
  Node,
  ObjectChange,
  Service,
  ServiceCidr,
} from "./objects.ts";
import { changeTo } from "./objects.ts";
import { sameJson, sortedBy } from "./values.ts";

export interface AppliedChange extends ObjectChange {
  readonly before?: ClusterObject;
}

type AddressIndex = Map<string, readonly EndpointSlice[]>;

const NO_SLICES: readonly EndpointSlice[] = [];

/** The objects that are known, and which Services they have changed since last asked. */
export class ClusterState {
  readonly #objects = {
    Service: new Map<string, Service>(),
    EndpointSlice: new Map<string, EndpointSlice>(),
    Node: new Map<string, Node>(),
    ServiceCIDR: new Map<string, ServiceCidr>(),
  };
  readonly services: ReadonlyMap<string, Service> = this.#objects.Service;
  readonly slices: ReadonlyMap<string, EndpointSlice> = this.#objects.EndpointSlice;
  readonly nodes: ReadonlyMap<string, Node> = this.#objects.Node;
  readonly serviceCidrs: ReadonlyMap<string, ServiceCidr> = this.#objects.ServiceCIDR;
  readonly #slicesByService = new Map<string, readonly EndpointSlice[]>();
  #slicesByAddress?: AddressIndex;
  #changedServices = new Set<string>();

  constructor(objects: Iterable<ClusterObject> = []) {
    for (const object of objects) this.apply(changeTo(object));
  }

  /** In the order of their names, whatever the order of arrival. */
  slicesOf(service: string): readonly EndpointSlice[] {
    return this.#slicesByService.get(service) ?? NO_SLICES;
  }

  /** Spends memory on making `servicesWith` quick, for those who will ask often. */
  indexAddresses(): void {
    this.#slicesByAddress ??= indexOf(this.slices.values());
  }

  /** The Services that list an endpoint at one of these addresses. */
  servicesWith(addresses: readonly string[]): Set<string> {
    const index = this.#slicesByAddress ?? indexOf(addresses.length ? this.slices.values() : []);
    return new Set(
      addresses.flatMap((each) => index.get(each) ?? []).map(({ service }) => service),
    );
  }

  *objects(): Generator<ClusterObject> {
    for (const ofKind of Object.values(this.#objects)) yield* ofKind.values();
  }

  /** Undefined where it makes no difference. */
  apply({ kind, key, object }: ObjectChange): AppliedChange | undefined {
    const ofKind: Map<string, ClusterObject> = this.#objects[kind];
    const before = ofKind.get(key);
    if (sameJson(before, object)) return undefined;

    if (object) ofKind.set(object.key, object);
    else ofKind.delete(key);
    if (kind === "Service") this.#changedServices.add(key);
    // The two may belong to different Services: a slice can be relabelled.
    if (before?.kind === "EndpointSlice") {
      this.#setSlices(before.service, this.slicesOf(before.service).filter((s) => s !== before));
      if (this.#slicesByAddress) removeFrom(this.#slicesByAddress, before);
    }
    if (object?.kind === "EndpointSlice") {
      this.#setSlices(object.service, this.slicesOf(object.service).concat(object));
      if (this.#slicesByAddress) indexOf([object], this.#slicesByAddress);
    }
    return { kind, key, object, before };
  }

  /** Makes `objects` the only ones of their kind, and returns what that changed. */
  replace(kind: Kind, objects: readonly ClusterObject[]): AppliedChange[] {
    const gone = new Set(this.#objects[kind].keys());
    const changes: ObjectChange[] = objects.map((object) => ({ kind, key: object.key, object }));
    for (const { key } of objects) gone.delete(key);
    for (const key of gone) changes.push({ kind, key });
    return changes.flatMap((change) => this.apply(change) ?? []);
  }

  takeChangedServices(): ReadonlySet<string> {
    const changed = this.#changedServices;
    this.#changedServices = new Set();
    return changed;
  }

  #setSlices(service: string, slices: readonly EndpointSlice[]): void {
    this.#changedServices.add(service);
    const sorted = slices.length > 1 ? sortedBy(slices, ({ key }) => key) : slices;
    if (sorted.length) this.#slicesByService.set(service, sorted);
    else this.#slicesByService.delete(service);
  }
}

function indexOf(slices: Iterable<EndpointSlice>, index: AddressIndex = new Map()): AddressIndex {
  for (const slice of slices) {
    for (const { address } of slice.endpoints) {
      index.set(address, (index.get(address) ?? NO_SLICES).concat(slice));
    }
  }
  return index;
}

function removeFrom(index: AddressIndex, slice: EndpointSlice): void {
  for (const { address } of slice.endpoints) {
    const rest = index.get(address)?.filter((other) => other !== slice);
    if (rest?.length) index.set(address, rest);
    else index.delete(address);
  }
}
