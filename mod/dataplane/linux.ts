import type { Family, Protocol } from "../../rules/model/mod.ts";
import type { FlowTest } from "../../rules/nft/mod.ts";
import { Conntrack } from "../kernel/conntrack.ts";
import { readElements, readTable } from "../kernel/nftables/dump.ts";
import { Libnftables, Refusal } from "../kernel/nftables/libnftables.ts";
import { type ForeignChange, foreignChanges, type Overhearer } from "../kernel/nftables/monitor.ts";
import { alteredChains } from "./altered_chains.ts";
import type { Dataplane, Transaction } from "./dataplane.ts";

/** Each part is opened when first used, so reading needs no libnftables. */
export class LinuxDataplane implements Dataplane {
  readonly read = readTable;
  readonly readElements = readElements;
  readonly alteredChains = alteredChains;
  readonly #sweepers: Partial<Record<Protocol, Conntrack>> = {};
  readonly #overhearers: Overhearer[] = [];
  #lookUps?: Conntrack;
  #library?: Libnftables;

  get #nft(): Libnftables {
    return this.#library ??= Libnftables.open();
  }

  apply(transaction: Transaction): Promise<void> {
    return this.#nft.run(transaction);
  }

  check(transaction: Transaction): Promise<Refusal | undefined> {
    return this.#nft.check(transaction).then(() => undefined, (error) => {
      if (error instanceof Refusal) return error;
      throw error;
    });
  }

  watch(signal: AbortSignal): AsyncIterable<ForeignChange> {
    return foreignChanges(this.#nft.portId, signal, this.#overhearers);
  }

  overhear(overhearer: Overhearer): void {
    this.#overhearers.push(overhearer);
  }

  deleteFlows(family: Family, protocol: Protocol, isStale: FlowTest): Promise<number> {
    const conntrack = this.#sweepers[protocol] ??= new Conntrack();
    return conntrack.deleteFlows(family, protocol, isStale).catch((error) => {
      // Its socket may hold the rest of a dump.
      conntrack[Symbol.dispose]();
      delete this.#sweepers[protocol];
      throw error;
    });
  }

  originalPort(server: Deno.NetAddr, client: Deno.NetAddr): number | undefined {
    return (this.#lookUps ??= new Conntrack()).originalPort(server, client);
  }

  version(): Promise<string> {
    return this.#nft.version();
  }
}
