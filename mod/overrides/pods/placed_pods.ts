/** The endpoints on the site's nodes, kept up so that no change has to read the whole cluster. */
import type { Delivery, EndpointSlice, Node } from "../../../rules/model/mod.ts";
import { distinct, runsHere, siteOf } from "../../../rules/model/mod.ts";
import { type PlacedPod, podKey } from "../../../rules/select/mod.ts";
import type { NodeFacts } from "../overrider.ts";

export class PlacedPods {
  own: readonly PlacedPod[] = [];
  /** Only the neighbours that have any. */
  byNeighbour: ReadonlyMap<Node, readonly PlacedPod[]> = new Map();
  readonly #bySlice = new Map<string, readonly PlacedPod[]>();
  #facts?: NodeFacts;
  #neighbours = new Map<string, Node>();

  /** Returns whether they may have changed. */
  update(facts: NodeFacts, { changes }: Delivery): boolean {
    let hasChanged = facts !== this.#facts;
    if (hasChanged) {
      const { state, context } = this.#facts = facts;
      this.#neighbours = new Map(
        siteOf(state, context)?.neighbours.map((each) => [each.key, each]),
      );
      this.#bySlice.clear();
      for (const slice of state.slices.values()) this.#index(slice.key, slice);
    }
    for (const { kind, key } of changes) {
      if (kind === "EndpointSlice" && this.#index(key, facts.state.slices.get(key))) {
        hasChanged = true;
      }
    }
    if (hasChanged) this.#group();
    return hasChanged;
  }

  #index(key: string, slice?: EndpointSlice): boolean {
    const { context, host } = this.#facts!;
    const tcpPorts = slice?.ports.flatMap(({ protocol, port }) => protocol === "tcp" ? port : []);
    // A pod on its node's own network has no sandbox, and keeps its address.
    const pods = (slice?.endpoints ?? []).filter((each) =>
      runsHere(each, context)
        ? !host.addresses.includes(each.address)
        : this.#neighbours.get(each.node ?? "")?.addresses.includes(each.address) === false
    );
    if (!pods.length) return this.#bySlice.delete(key);
    this.#bySlice.set(key, pods.map((endpoint) => ({ endpoint, tcpPorts: tcpPorts! })));
    return true;
  }

  /** A pod may be in several Services. It is ready if any calls it so. */
  #group(): void {
    const listings = Map.groupBy([...this.#bySlice.values()].flat(), (e) => podKey(e.endpoint));
    const pods = Array.from(listings.values(), (all): PlacedPod => ({
      endpoint: (all.find(({ endpoint }) => endpoint.state === "ready") ?? all[0]).endpoint,
      tcpPorts: distinct(all.flatMap(({ tcpPorts }) => tcpPorts)).sort((a, b) => a - b),
    }));
    const isOwn = ({ endpoint }: PlacedPod): boolean => runsHere(endpoint, this.#facts!.context);
    this.own = pods.filter(isOwn);
    this.byNeighbour = Map.groupBy(
      pods.filter((each) => !isOwn(each)),
      ({ endpoint }) => this.#neighbours.get(endpoint.node!)!,
    );
  }
}
