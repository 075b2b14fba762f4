/** Reads the whole of another program's nftables table, whether nft or iptables-nft wrote it. */
import {
  attribute,
  type Attributes,
  attributes,
  networkNumber,
  text,
} from "../../../rules/netlink/message.ts";
import { ChainAttr, Get, RuleAttr, TABLE_NAME } from "../../../rules/nft/netlink/constants.ts";
import { DumpInterrupted, netfilterHeader, NetlinkSocket } from "../netlink/socket.ts";
import { type FirewallChain, HOOKS } from "./model.ts";
import { decodeRule } from "./nft_rule.ts";

const ATTEMPTS = 5;

/**
 * Unlike `dumpAll`, this throws if every attempt is interrupted. Its callers decide what to delete,
 * so they must not act on a table with gaps.
 */
export function readForeignTable(
  family: number,
  table: string,
): FirewallChain[] {
  using socket = new NetlinkSocket("netfilter");
  const header = netfilterHeader(family);
  for (let attempt = 1;; attempt++) {
    try {
      const chains = new Map<string, FirewallChain>();
      for (const { body } of socket.dump(Get.CHAIN, header)) {
        const chain = attributes(body, 4);
        if (text(chain[TABLE_NAME]) !== table) continue;
        chains.set(text(chain[ChainAttr.NAME]), decodeChain(chain));
      }
      if (!chains.size) return [];
      for (const { body } of socket.dump(Get.RULE, header, attribute(TABLE_NAME, table))) {
        const rule = attributes(body, 4);
        chains.get(text(rule[RuleAttr.CHAIN]))?.rules.push(decodeRule(rule));
      }
      return [...chains.values()];
    } catch (error) {
      if (!(error instanceof DumpInterrupted) || attempt === ATTEMPTS) throw error;
    }
  }
}

export function decodeChain(chain: Attributes): FirewallChain {
  const name = text(chain[ChainAttr.NAME]);
  const [, hook] = attributes(chain[ChainAttr.HOOK]);
  if (!hook) return { name, rules: [] };
  const policy = networkNumber(chain[ChainAttr.POLICY]) ? "accept" : "drop";
  return { name, rules: [], base: { hook: HOOKS[networkNumber(hook)], policy } };
}
