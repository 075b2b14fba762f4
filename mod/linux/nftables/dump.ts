/** Reads nftables' tables, chains, rules, sets and elements. */
import type { Family } from "../../../rules/model/mod.ts";
import {
  attribute,
  type Attributes,
  attributes,
  FAMILY_NUMBERS,
  networkNumber,
  text,
} from "../../../rules/netlink/message.ts";
import type { TableFamily } from "../../../rules/nft/json.ts";
import {
  type KernelChain,
  type KernelSet,
  type KernelTable,
  TABLE,
} from "../../../rules/nft/mod.ts";
import {
  ChainAttr,
  DORMANT,
  ElementsAttr,
  Get,
  HOOKS,
  RuleAttr,
  SetFlag,
  TABLE_FAMILY_NUMBERS,
  TABLE_NAME,
  TableAttr,
  Verdict,
} from "../../../rules/nft/netlink/constants.ts";
import {
  canWriteKey,
  CATCH_ALL,
  type KernelElement,
  readElements,
} from "../../../rules/nft/netlink/elements.ts";
import {
  bytecodeText,
  type KernelRule,
  readExpressions,
} from "../../../rules/nft/netlink/expressions.ts";
import { isAnonymous, type NamedLayout, readLayout } from "../../../rules/nft/netlink/sets.ts";
import { commentIn } from "../../../rules/nft/netlink/userdata.ts";
import { Mutex } from "../../async/mod.ts";
import { Errno, SystemError } from "../libc.ts";
import { DumpInterrupted, netfilterHeader, NetlinkSocket } from "../netlink/socket.ts";

const USUAL_FLAGS = SetFlag.MAP | SetFlag.TIMEOUT | SetFlag.EVAL;
/** The families `arp` (3) and `netdev` (5) number their hooks differently from the others. */
const OTHER_HOOKS: Record<number, string[]> = { 3: ["input", "output"], 5: ["ingress", "egress"] };
const ATTEMPTS = 5;

// These stay open, since closing a socket waits for netfilter's deferred clean-up.
let sharedSocket: NetlinkSocket | undefined;
let slowSocket: NetlinkSocket | undefined;
const slowReads = new Mutex();

/** Lists every program's tables. `family` is an NFPROTO_ number, and 0 means all families. */
export function listTables(family = 0): { family: number; name: string; dormant: boolean }[] {
  return dumpAll(Get.TABLE, family, [], (table, family) => ({
    family,
    name: text(table[TABLE_NAME]),
    dormant: (networkNumber(table[TableAttr.FLAGS]) & DORMANT) !== 0,
  }));
}

export function listChainNames(family: number, table: string): string[] {
  return dumpChains(family, table).map(([name]) => name);
}

/** Reads edgeproxy's table of this family. Returns undefined if there is none. */
export function readTable(family: Family, withElements = true): KernelTable | undefined {
  const number = FAMILY_NUMBERS[family];
  const table = listTables(number).find(({ name }) => name === TABLE);
  if (!table) return undefined;

  const layouts = new Map(dumpSets(family).map((set) => [set.name, set]));
  // The name of an anonymous map depends on when it was created, so compare its values instead.
  const bytecodeOf = ({ expressions }: KernelRule): string =>
    bytecodeText(expressions.map((each) => {
      const map = each.name === "lookup" && layouts.get(each.set!);
      if (!map || !isAnonymous(map)) return each;
      const values = dumpElements(family, map);
      const inline = Array.from({ length: values.size }, (_, i) => values.get(String(i)) ?? "");
      return { ...each, set: undefined, inline };
    }));
  const rules = dumpRules(number, TABLE, withElements);
  const chains = dumpChains(number, TABLE).map(([name, hook]): [string, KernelChain] => {
    const own = rules.get(name) ?? [];
    const fingerprints = own.map(({ comment }) => comment);
    return [name, { hook, fingerprints, bytecode: withElements ? own.map(bytecodeOf) : undefined }];
  });
  const sets = [...layouts.values()].filter((set) => !isAnonymous(set))
    .map((set): [string, KernelSet] => [set.name, readSet(family, set, withElements)]);
  return { dormant: table.dormant, chains: new Map(chains), sets: new Map(sets) };
}

function readSet(family: Family, set: NamedLayout, withElements: boolean): KernelSet {
  const dynamic = (set.flags & SetFlag.TIMEOUT) !== 0;
  const isUnusual = (set.flags & ~USUAL_FLAGS) !== 0 || (!dynamic && Boolean(set.size)) ||
    !canWriteKey(set.key);
  const elements = withElements && !dynamic && !isUnusual ? dumpElements(family, set) : new Map();
  return {
    key: set.key.map(({ name }) => name),
    value: set.value?.map(({ name }) => name).join(),
    dynamic,
    unusual: isUnusual || elements.has(CATCH_ALL),
    elements,
  };
}

/**
 * Returns the elements that `keep` accepts from one of edgeproxy's sets, or none if the set is
 * missing. It reads on another thread, since packets may have made the set very large.
 */
export function searchElements(
  family: Family,
  name: string,
  keep: (element: KernelElement) => boolean = () => true,
): Promise<KernelElement[]> {
  return slowReads.run(async () => {
    const set = dumpSets(family).find((each) => each.name === name);
    if (!set) return [];
    slowSocket ??= new NetlinkSocket("netfilter");
    // Deduplicate by key. If a set is resized during a dump, elements may be repeated or skipped.
    const kept = new Map<string, KernelElement>();
    const header = netfilterHeader(FAMILY_NUMBERS[family]);
    for await (
      const messages of slowSocket.slowDump(Get.ELEMENTS, header, ...setSelector(TABLE, name))
    ) {
      for (const { body } of messages) {
        for (const each of readElements(attributes(body, 4), set).filter(keep)) {
          kept.set(each.key, each);
        }
      }
    }
    return [...kept.values()];
  });
}

/**
 * Returns false if the set is empty or missing. It reads the whole set, so use it on small ones.
 */
export function hasElements(family: Family, name: string): boolean {
  return elementsOf(family, TABLE, name).size > 0;
}

/** Reads a small set or map of any table. Returns no elements if it is missing. */
export function elementsOf(
  family: TableFamily,
  table: string,
  name: string,
): KernelSet["elements"] {
  const set = dumpSets(family, table).find((each) => each.name === name);
  return set ? dumpElements(family, set, table) : new Map();
}

/** Returns a table's rules, grouped by the name of their chain. */
export function dumpRules(
  family: number,
  table: string,
  withExpressions = true,
): Map<string, KernelRule[]> {
  const rules = dumpAll(Get.RULE, family, [attribute(TABLE_NAME, table)], (rule) => ({
    chain: text(rule[RuleAttr.CHAIN]),
    comment: commentIn(rule[RuleAttr.USERDATA]),
    expressions: withExpressions ? readExpressions(rule[RuleAttr.EXPRESSIONS]) : [],
  }));
  return Map.groupBy(rules, ({ chain }) => chain);
}

export function dumpChains(family: number, table: string): [string, KernelChain["hook"]][] {
  return dumpAll(Get.CHAIN, family, [], (chain) => {
    if (text(chain[TABLE_NAME]) !== table) return undefined;
    const [, number, priority] = attributes(chain[ChainAttr.HOOK]);
    const hook = number && {
      name: (OTHER_HOOKS[family] ?? HOOKS)[networkNumber(number)] ?? "other",
      priority: networkNumber(priority) | 0,
      type: text(chain[ChainAttr.TYPE]),
      accepts: networkNumber(chain[ChainAttr.POLICY]) === Verdict.accept,
    };
    return [text(chain[ChainAttr.NAME]), hook];
  });
}

function dumpSets(family: TableFamily, table = TABLE): NamedLayout[] {
  return dumpAll(Get.SET, TABLE_FAMILY_NUMBERS[family], [attribute(TABLE_NAME, table)], readLayout);
}

function dumpElements(family: TableFamily, set: NamedLayout, table = TABLE): KernelSet["elements"] {
  for (let attempt = 1;; attempt++) {
    const decode = (message: Attributes): KernelElement[] => readElements(message, set);
    const read = dumpAll(
      Get.ELEMENTS,
      TABLE_FAMILY_NUMBERS[family],
      setSelector(table, set.name),
      decode,
    )
      .flat();
    const elements = new Map(read.map(({ key, value }) => [key, value]));
    // Repeated keys mean that the set was resized during the dump, which may also skip elements.
    if (elements.size === read.length || attempt === ATTEMPTS) return elements;
  }
}

export function setSelector(table: string, set: string): Uint8Array[] {
  return [attribute(TABLE_NAME, table), attribute(ElementsAttr.SET, set)];
}

/**
 * Repeats a dump that was interrupted, which a commit to any table does. On a busy host the last
 * attempt is accepted even so, because a commit to edgeproxy's own table sends a notification and
 * causes another read. Elements are not read again here: `dumpElements` decides that.
 */
export function dumpAll<T>(
  type: number,
  family: number,
  filter: Uint8Array[],
  decode: (object: Attributes, family: number) => T | undefined,
): T[] {
  sharedSocket ??= new NetlinkSocket("netfilter");
  for (let attempt = 1;; attempt++) {
    const items: T[] = [];
    try {
      for (const { body } of sharedSocket.dump(type, netfilterHeader(family), ...filter)) {
        const item = decode(attributes(body, 4), body[0]);
        if (item !== undefined) items.push(item);
      }
      return items;
    } catch (error) {
      if (error instanceof SystemError && error.errno === Errno.ENOENT) return [];
      if (!(error instanceof DumpInterrupted)) throw error;
      if (type === Get.ELEMENTS || attempt === ATTEMPTS) return items;
    }
  }
}

export function hasTable(family: Family, name: string): boolean {
  return listTables().some((table) =>
    table.family === FAMILY_NUMBERS[family] && table.name === name
  );
}
