/**
 * Renders the chain that lets only Service traffic be forwarded. Where `setup` turns forwarding on
 * for a host with no cluster, the host would otherwise become a router for anyone.
 */
import type { Family } from "../../model/mod.ts";
import { commandsOf } from "../diff/edit.ts";
import * as nft from "../json.ts";
import { FORWARD_FILTER } from "../names.ts";
import { buildChain, type ChainSpec } from "../parts.ts";

export function forwardFilter(bridges: readonly string[]): ChainSpec {
  return {
    name: FORWARD_FILTER,
    build: () => ({
      hook: { name: "forward", priority: 0 },
      rules: [
        // `ct status` belongs to the connection, so its replies and ICMP errors pass too.
        [nft.wasTranslated, nft.accept],
        // With br_netfilter, frames that a bridge only switches come through this hook as well.
        ...bridges.map(nft.exactName).map((name) => [
          nft.equals(nft.iifname, name),
          nft.equals(nft.oifname, name),
          nft.accept,
        ]),
        [nft.drop],
      ],
    }),
  };
}

/** Adds only this chain, as the agent would write it, and leaves the rest of the table alone. */
export function forwardFilterCommands(family: Family, bridges: readonly string[]): nft.Command[] {
  return commandsOf({ family, addTable: true, writeChains: [buildChain(forwardFilter(bridges))] });
}
