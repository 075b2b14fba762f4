/**
 * Reads other software's nftables tables over netlink. libnftables cannot list what iptables-nft
 * wrote, and neither can an iptables older than the one that wrote it.
 */
import { Mutex } from "../../async/mod.ts";
import { type FirewallChain, type FirewallRule, HOOKS, type Packet } from "../firewall.ts";
import { Errno, SystemError } from "../libc.ts";
import type { Attributes } from "../netlink/message.ts";
import {
  attribute,
  attributeList,
  attributes,
  nested,
  networkNumber,
  text,
} from "../netlink/message.ts";
import { DumpInterrupted, netfilterHeader, NetlinkSocket } from "../netlink/socket.ts";
import { ChainAttr, Get, RuleAttr, TABLE_NAME } from "./dump.ts";
import { decodeRule, judgeRule, type LookUp } from "./foreign_rule.ts";
import { SET_NAME } from "./sets.ts";

const ATTEMPTS = 5;
const TABLE_FLAGS = 2, DORMANT = 1;
const ELEMENT_LIST = 3;

// Kept open: closing a netfilter socket waits for the kernel's deferred clean-up.
let sharedSocket: NetlinkSocket | undefined;
let lookUpSocket: NetlinkSocket | undefined;
const reads = new Mutex();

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

/** The base chains of the tables that are awake. Like the next, it reads on another thread. */
export async function readBaseChains(family: number): Promise<Map<string, FirewallChain[]>> {
  const byTable = new Map<string, FirewallChain[]>();
  await readAside(Get.TABLE, family, [], (table) => {
    if (!(networkNumber(table[TABLE_FLAGS]) & DORMANT)) byTable.set(text(table[TABLE_NAME]), []);
  });
  if (!byTable.size) return byTable;
  await readAside(Get.CHAIN, family, [], (chain) => {
    if (chain[ChainAttr.HOOK]) byTable.get(text(chain[TABLE_NAME]))?.push(decodeChain(chain));
  });
  return byTable;
}

/** Those of one chain's rules that could decide this packet's fate. */
export async function readRules(
  family: number,
  table: string,
  chain: string,
  packet: Packet,
): Promise<FirewallRule[]> {
  const rules: FirewallRule[] = [];
  const naming = [attribute(TABLE_NAME, table), attribute(RuleAttr.CHAIN, chain)];
  await readAside(Get.RULE, family, naming, (each) => {
    const rule = judgeRule(each, packet, (set, key) => lookUp(family, table, set, key));
    if (rule) rules.push(rule);
  });
  return rules;
}

/** The kernel does the search, so a set's size costs nothing. */
function lookUp(
  family: number,
  table: string,
  set: string,
  key: readonly number[],
): ReturnType<LookUp> {
  const element = nested(1, nested(1, attribute(1, Uint8Array.from(key))));
  try {
    const [{ body }] = (lookUpSocket ??= new NetlinkSocket("netfilter")).request(
      Get.ELEMENTS,
      netfilterHeader(family),
      attribute(TABLE_NAME, table),
      attribute(SET_NAME, set),
      nested(ELEMENT_LIST, element),
    );
    return attributes(attributeList(attributes(body, 4)[ELEMENT_LIST])[0]);
  } catch (error) {
    if (!(error instanceof SystemError)) throw error;
    // A key of several fields is refused, since only the last is given.
    return error.errno === Errno.ENOENT ? false : undefined;
  }
}

function readAside(
  type: number,
  family: number,
  filter: Uint8Array[],
  visit: (object: Attributes) => void,
): Promise<void> {
  return reads.run(async () => {
    const socket = sharedSocket ??= new NetlinkSocket("netfilter");
    try {
      for await (const messages of socket.slowDump(type, netfilterHeader(family), ...filter)) {
        for (const { body } of messages) visit(attributes(body, 4));
      }
    } catch (error) {
      // It may hold the rest of the dump.
      socket[Symbol.dispose]();
      sharedSocket = undefined;
      throw error;
    }
  });
}

function decodeChain(chain: Attributes): FirewallChain {
  const name = text(chain[ChainAttr.NAME]);
  const [, hook] = attributes(chain[ChainAttr.HOOK]);
  if (!hook) return { name, rules: [] };
  const policy = networkNumber(chain[ChainAttr.POLICY]) ? "accept" : "drop";
  return { name, rules: [], base: { hook: HOOKS[networkNumber(hook)], policy } };
}
