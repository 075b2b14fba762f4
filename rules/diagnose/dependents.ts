/** Finds the Services that depend on a chain, a set or an element of a table. */
import { distinct, type NodeContext } from "../model/mod.ts";
import type { Chain, Element, Table } from "../nft/mod.ts";
import { CLUSTER_IPS, HAIRPINS, NODE_PORT_ADDRESSES, RELAYED_PORTS } from "../nft/names.ts";
import { renderFrontend } from "../nft/render/frontend_rules.ts";
import { FIELD_SEPARATOR, type Frontend, frontendId } from "../select/mod.ts";

type Index = ReadonlyMap<string, readonly string[]>;

export class Dependents {
  readonly #chains: ReadonlyMap<string, Chain>;
  readonly #indexes = new Map<string, Index>();

  constructor(private readonly table: Table, private readonly context: NodeContext) {
    this.#chains = new Map([...table.chains()].map((chain) => [chain.name, chain]));
  }

  /** A chain that no frontend leads to is passed by every packet, so all Services need it. */
  ofChain(name: string): readonly string[] | "all" {
    const chainsOf = (frontend: Frontend): string[] =>
      this.#reached(renderFrontend(frontend, this.context).chain?.name);
    return this.#index("chain", chainsOf).get(name) ?? "all";
  }

  ofSet(name: string): readonly string[] | "all" {
    const users = [...this.#chains.values()]
      .filter(({ sets }) => sets?.some((set) => set.name === name))
      .map((chain) => this.ofChain(chain.name));
    return users.includes("all") ? "all" : distinct(users.flat()).sort();
  }

  ofElement({ set, key }: Element): readonly string[] {
    const [first] = key.split(FIELD_SEPARATOR);
    if (set === NODE_PORT_ADDRESSES) {
      return this.#index("type", ({ type }) => [type]).get("nodePort") ?? [];
    }
    if (set === HAIRPINS) {
      const podsOf = (each: Frontend): string[] => each.selection.serving.map((pod) => pod.address);
      return this.#index("endpoint", podsOf).get(first) ?? [];
    }
    const id = set === RELAYED_PORTS ? frontendId(undefined, "tcp", Number(key)) : key;
    const winner = set === CLUSTER_IPS ? undefined : this.table.claims.winner(id);
    if (winner) return [winner.service.key];
    // An element for a port that no longer exists can still be matched to its Service by the
    // address.
    return this.#index("address", ({ address }) => address ? [address] : []).get(first) ?? [];
  }

  #reached(name: string | undefined): string[] {
    const chain = name === undefined ? undefined : this.#chains.get(name);
    return chain
      ? [chain.name, ...(chain.chains ?? []).flatMap((next) => this.#reached(next.name))]
      : [];
  }

  /** Each index is built on first use, since a table with no differences needs none. */
  #index(name: string, keysOf: (frontend: Frontend) => readonly string[]): Index {
    const known = this.#indexes.get(name);
    if (known) return known;
    const services = new Map<string, Set<string>>();
    for (const frontend of this.table.claims.winners()) {
      for (const key of keysOf(frontend)) {
        services.set(key, (services.get(key) ?? new Set<string>()).add(frontend.service.key));
      }
    }
    const index = new Map([...services].map(([key, users]) => [key, [...users].sort()]));
    this.#indexes.set(name, index);
    return index;
  }
}
