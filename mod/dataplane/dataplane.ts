/** The one seam to the kernel: all that the agent asks of nftables and conntrack. */

import type { Family, Protocol } from "../../rules/model/mod.ts";
import type { Command } from "../../rules/nft/json.ts";
import type { FlowTest, KernelTable } from "../../rules/nft/mod.ts";
import type { KernelElement } from "../../rules/nft/netlink/elements.ts";
import type { ForeignChange, RulesetListener } from "../linux/nftables/monitor.ts";
import type { Refusal } from "../linux/nftables/refusal.ts";

export type { ForeignChange, RulesetListener };

/** Applied atomically: all of its commands, or none. */
export type Transaction = readonly Command[];

export interface Dataplane {
  /** Rejects with a Refusal. */
  apply(transaction: Transaction): Promise<void>;
  /** Returns what applies the transaction, at less cost for each time. */
  prepare(transaction: Transaction): () => Promise<void>;
  /** The Refusal that `apply` would reject with. Nothing changes. */
  check(transaction: Transaction): Promise<Refusal | undefined>;
  /** Undefined where edgeproxy has no table of this family. */
  read(family: Family, withElements?: boolean): KernelTable | undefined;
  /** What others do to edgeproxy's tables, from the moment that iteration starts. */
  watch(signal: AbortSignal): AsyncIterable<ForeignChange>;
  /** A number that changes with each commit that another program makes, even if none is heard. */
  foreignCommits(): Promise<number>;
  /** Passes on what `watch` hears about other tables, which saves a second listener. */
  addListener(listener: RulesetListener): void;

  /** For the sets that packets fill, which `read` leaves out. */
  readElements(
    family: Family,
    set: string,
    keep?: (element: KernelElement) => boolean,
  ): Promise<KernelElement[]>;
  /** Returns how many went. One call for each protocol at a time. */
  deleteFlows(family: Family, protocol: Protocol, isStale: FlowTest): Promise<number>;
  /** The port that a TCP client asked for, before it was translated to `server`. */
  originalPort(server: Deno.NetAddr, client: Deno.NetAddr): number | undefined;
}
