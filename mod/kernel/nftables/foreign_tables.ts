/**
 * Reads other software's nftables tables over netlink. libnftables cannot list what iptables-nft
 * wrote, and neither can an iptables older than the one that wrote it.
 */
import type { FirewallChain, FirewallRule } from "../firewall.ts";
import { FORWARD_HOOK, narrowest, STATUS_DNAT, xtMatchBreadth } from "../firewall.ts";
import type { Attributes } from "../netlink/message.ts";
import {
  attribute,
  attributeList,
  attributes,
  hostUint32,
  networkNumber,
  text,
} from "../netlink/message.ts";
import { DumpInterrupted, netfilterHeader, NetlinkSocket } from "../netlink/socket.ts";
import { ChainAttr, Get, RuleAttr, TABLE_NAME } from "./dump.ts";

// From linux/netfilter/nf_tables.h.
const ATTEMPTS = 5;
const CT_STATUS = 2, CMP_NOT_EQUAL = 1;
const VERDICTS: Record<number, FirewallRule["verdict"]> = {
  0: "drop",
  1: "accept",
  [-3]: "jump",
  [-4]: "goto",
  [-5]: "return",
};
/** They neither narrow a rule nor end it. */
const BYSTANDERS = ["counter", "log"];

interface Expression {
  readonly name: string;
  readonly data: Attributes;
}

/** `wanted` sees the chains before any rule is read, and may decline the table. */
export function readForeignTable(
  family: number,
  table: string,
  wanted: (chains: readonly FirewallChain[]) => boolean = () => true,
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
      if (!chains.size || !wanted([...chains.values()])) return [];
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

function decodeChain(chain: Attributes): FirewallChain {
  const name = text(chain[ChainAttr.NAME]);
  const [, hook] = attributes(chain[ChainAttr.HOOK]);
  if (!hook) return { name, rules: [] };
  const policy = networkNumber(chain[ChainAttr.POLICY]) ? "accept" : "drop";
  return { name, rules: [], base: { forward: networkNumber(hook) === FORWARD_HOOK, policy } };
}

function decodeRule(rule: Attributes): FirewallRule {
  const expressions = attributeList(rule[RuleAttr.EXPRESSIONS])
    .map((each) => attributes(each))
    .map(([, name, data]): Expression => ({ name: text(name), data: attributes(data) }))
    .filter(({ name }) => !BYSTANDERS.includes(name));
  const ending = decodeVerdict(expressions.at(-1));
  const conditions = ending ? expressions.slice(0, -1) : expressions;
  return { handle: networkNumber(rule[RuleAttr.HANDLE]), matches: breadth(conditions), ...ending };
}

function decodeVerdict(last?: Expression): Pick<FirewallRule, "verdict" | "target"> | undefined {
  if (last?.name === "reject" || (last?.name === "target" && text(last.data[1]) === "REJECT")) {
    return { verdict: "drop" };
  }
  if (last?.name !== "immediate") return undefined;
  const [, code, chain] = attributes(attributes(last.data[2])[2]);
  return code && { verdict: VERDICTS[networkNumber(code) | 0], target: chain && text(chain) };
}

function breadth(conditions: readonly Expression[]): FirewallRule["matches"] {
  if (isStatusDnat(conditions)) return "translated";
  return narrowest(conditions.map(({ name, data: [, match, , info] }) => {
    if (name !== "match" || !info) return "some";
    return xtMatchBreadth(text(match), new DataView(info.buffer, info.byteOffset, info.length));
  }));
}

/** `ct status dnat` is a load, a mask, and a comparison with zero. */
function isStatusDnat(conditions: readonly Expression[]): boolean {
  if (conditions.map(({ name }) => name).join() !== "ct,bitwise,cmp") return false;
  const [load, bitwise, compare] = conditions.map(({ data }) => data);
  const [, mask] = attributes(bitwise[4]);
  return networkNumber(load[2]) === CT_STATUS && networkNumber(compare[2]) === CMP_NOT_EQUAL &&
    mask !== undefined && (hostUint32(mask) & STATUS_DNAT) !== 0;
}
