/**
 * An index of the endpoints on each of the site's nodes, so that a change need not scan the
 * cluster.
 */
import {
  type Delivery,
  distinct,
  type Endpoint,
  type EndpointSlice,
  runsHere,
} from "../../../rules/model/mod.ts";
import { podKey } from "../../../rules/select/mod.ts";
import type { PlacedPod } from "../../../rules/site/mod.ts";
import type { NodeFacts } from "../../feature/observer.ts";

interface OnNode {
  readonly bySlice: Map<string, readonly PlacedPod[]>;
  /** The result of `on`, until a change clears it. */
  pods?: readonly PlacedPod[];
}

export class PlacedPods {
  /** A node is indexed only once it has been asked about. */
  readonly #nodes = new Map<string, OnNode>();

  /** `addressesOf` gives a peer's addresses, since the state may not have its Node yet. */
  constructor(
    private readonly facts: NodeFacts,
    private readonly addressesOf: (name: string) => readonly string[] | undefined,
  ) {}

  /** Returns the nodes whose pods may have changed. */
  update({ changes }: Delivery): Set<string> {
    const changed = new Set<string>();
    for (const { kind, key } of changes) {
      if (kind !== "EndpointSlice") continue;
      const slice = this.facts.state.slices.get(key);
      for (const [name, onNode] of this.#nodes) {
        const hadPods = onNode.bySlice.delete(key);
        if (!(slice && this.#index(name, onNode, slice)) && !hadPods) continue;
        onNode.pods = undefined;
        changed.add(name);
      }
    }
    return changed;
  }

  /** Host-network pods are left out: they have no sandbox, and they keep their address. */
  on(name: string): readonly PlacedPod[] {
    const [onNode, own] = [this.#indexed(name), this.#addresses(name)];
    return onNode.pods ??= merged(
      [...onNode.bySlice.values()].flat().filter(({ endpoint }) => !own.includes(endpoint.address)),
    );
  }

  /** All that is lost with the node. An endpoint that is in several Services is listed for each. */
  endpointsOn(name: string): Endpoint[] {
    return [...this.#indexed(name).bySlice.values()].flat().map(({ endpoint }) => endpoint);
  }

  #addresses(name: string): readonly string[] {
    const { context, host } = this.facts;
    return name === context.settings.nodeName ? host.addresses : this.addressesOf(name) ?? [];
  }

  #indexed(name: string): OnNode {
    let onNode = this.#nodes.get(name);
    if (!onNode) {
      this.#nodes.set(name, onNode = { bySlice: new Map() });
      for (const slice of this.facts.state.slices.values()) this.#index(name, onNode, slice);
    }
    return onNode;
  }

  /** Returns whether the slice has any pod on that node. */
  #index(name: string, { bySlice }: OnNode, { key, ports, endpoints }: EndpointSlice): boolean {
    const { context } = this.facts;
    const isOwn = name === context.settings.nodeName;
    const addresses = this.#addresses(name);
    // Some endpoints name no node, such as the API servers' in the Service `kubernetes`.
    const pods = endpoints.filter((each) =>
      isOwn
        ? runsHere(each, context)
        : each.node
        ? each.node === name
        : addresses.includes(each.address)
    );
    if (!pods.length) return false;
    const tcpPorts = ports.flatMap(({ protocol, port }) => protocol === "tcp" ? port : []);
    const namespace = key.slice(0, key.indexOf("/"));
    bySlice.set(key, pods.map((endpoint) => ({ endpoint, namespace, tcpPorts })));
    return true;
  }
}

/** A pod may be in several Services. It counts as ready if any of them lists it as ready. */
function merged(listings: readonly PlacedPod[]): PlacedPod[] {
  const byPod = Map.groupBy(listings, ({ endpoint }) => podKey(endpoint));
  return Array.from(byPod.values(), (all) =>
    all.length === 1 ? all[0] : {
      ...all.find(({ endpoint }) => endpoint.state === "ready") ?? all[0],
      tcpPorts: distinct(all.flatMap(({ tcpPorts }) => tcpPorts)).sort((a, b) => a - b),
    });
}
