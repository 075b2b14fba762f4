/**
 * Reading nftables over netlink. A listing through libnftables would cost as much as a load,
 * and would not give rules back as they were written.
 */
import { addressFromBytes } from "../../rules/address.ts";
import { FIELD_SEPARATOR } from "../../rules/frontends.ts";
import type { Family } from "../../rules/model.ts";
import { TABLE } from "../../rules/names.ts";
import { PROTOCOL_NUMBERS } from "../../rules/nft.ts";
import type { HeldChain, HeldSet, HeldTable } from "../../rules/reconcile.ts";
import { Errno, SystemError } from "./libc.ts";
import { DumpInterrupted, FAMILY_NUMBERS, NETLINK_NETFILTER } from "./netlink.ts";
import { netfilterHeader, NetlinkSocket } from "./netlink.ts";
import { attribute, attributeList, type Attributes, attributes } from "./netlink_message.ts";
import { networkNumber, padded, text } from "./netlink_message.ts";
import { Turns } from "./turns.ts";

// From linux/netfilter/nf_tables.h. Attribute 1 of every object is its table's name.
const Get = { TABLE: 0xa01, CHAIN: 0xa04, RULE: 0xa07, SET: 0xa0a, ELEMENTS: 0xa0d };
export const TABLE_NAME = 1;
const TableAttr = { FLAGS: 2 };
const ChainAttr = { NAME: 3, HOOK: 4, POLICY: 5, TYPE: 7 };
const RuleAttr = { CHAIN: 2, USERDATA: 7 };
const SetAttr = { NAME: 2, FLAGS: 3, KEY_TYPE: 4, DATA_TYPE: 6, DESC: 9 };
const ElementAttr = { LIST: 3, KEY: 1, DATA: 2, EXPRESSION: 7 };
const SetFlag = { ANONYMOUS: 1, MAP: 8, TIMEOUT: 0x10, EVAL: 0x20 };
const DORMANT = 1;
const ACCEPT = 1;
const HOOKS = ["prerouting", "input", "forward", "output", "postrouting"];
const VERDICTS = new Map([[0, "drop"], [1, "accept"], [-3, "jump"], [-4, "goto"]]);
const VERDICT_TYPE = 0xffffff00;
const PROTOCOLS = new Map(Object.entries(PROTOCOL_NUMBERS).map(([name, n]) => [Number(n), name]));
const ATTEMPTS = 5;

interface FieldType {
  readonly name: string;
  readonly bytes: number;
  read(bytes: Uint8Array): string;
}

/** By nft's own type numbers, six bits of a set's key type each. */
const FIELD_TYPES = new Map<number, FieldType>([
  [7, { name: "ipv4_addr", bytes: 4, read: addressFromBytes }],
  [8, { name: "ipv6_addr", bytes: 16, read: addressFromBytes }],
  [12, { name: "inet_proto", bytes: 1, read: ([n]) => PROTOCOLS.get(n) ?? String(n) }],
  [13, { name: "inet_service", bytes: 2, read: (bytes) => String(networkNumber(bytes)) }],
]);
const OTHER_TYPE: FieldType = { name: "other", bytes: 0, read: () => "" };

export interface HeldElement {
  readonly key: string;
  readonly value?: string;
  readonly packets?: number;
}

// Kept open: closing a netfilter socket waits for the kernel's deferred clean-up.
let sharedSocket: NetlinkSocket | undefined;
let slowSocket: NetlinkSocket | undefined;
const slowReads = new Turns();

/** Everyone's, by the kernel's family numbers. */
export function listTables(): { family: number; name: string }[] {
  return dumpAll(Get.TABLE, 0, [], (table, family) => ({ family, name: text(table[TABLE_NAME]) }));
}

export function listChainNames(family: number, table: string): string[] {
  return dumpChains(family, table).map(([name]) => name);
}

/** Undefined where edgeproxy has no table of this family. */
export function readTable(family: Family, withElements = true): HeldTable | undefined {
  const number = FAMILY_NUMBERS[family];
  const [flags] = dumpAll(
    Get.TABLE,
    number,
    [],
    (table) =>
      text(table[TABLE_NAME]) === TABLE ? networkNumber(table[TableAttr.FLAGS]) : undefined,
  );
  if (flags === undefined) return undefined;

  const rules = Map.groupBy(
    dumpAll(Get.RULE, number, [attribute(TABLE_NAME, TABLE)], (rule) => ({
      chain: text(rule[RuleAttr.CHAIN]),
      comment: commentIn(rule[RuleAttr.USERDATA]),
    })),
    ({ chain }) => chain,
  );
  const chains = dumpChains(number, TABLE).map(([name, hook]): [string, HeldChain] => [
    name,
    { hook, fingerprints: rules.get(name)?.map(({ comment }) => comment) ?? [] },
  ]);
  const sets = dumpSets(family).map((set): [string, HeldSet] => {
    const read = withElements && !set.dynamic && !set.unusual ? dumpElements(family, set) : [];
    return [set.name, {
      key: set.key.map(({ name }) => name),
      value: set.value === "verdict" ? set.value : set.value?.name,
      dynamic: set.dynamic,
      unusual: set.unusual,
      elements: new Map(read.map(({ key, value }) => [key, value])),
    }];
  });
  return { dormant: (flags & DORMANT) !== 0, chains: new Map(chains), sets: new Map(sets) };
}

/**
 * The elements of one of edgeproxy's sets that `keep` accepts; none where it is missing. Read off
 * the main thread, since packets may have filled it.
 */
export function readElements(
  family: Family,
  name: string,
  keep: (element: HeldElement) => boolean = () => true,
): Promise<HeldElement[]> {
  return slowReads.take(async () => {
    const set = dumpSets(family).find((each) => each.name === name);
    if (!set) return [];
    slowSocket ??= new NetlinkSocket(NETLINK_NETFILTER);
    const kept: HeldElement[] = [];
    const header = netfilterHeader(FAMILY_NUMBERS[family]);
    for await (const messages of slowSocket.slowDump(Get.ELEMENTS, header, ...naming(set))) {
      for (const { body } of messages) {
        kept.push(...elementsIn(attributes(body, 4), set).filter(keep));
      }
    }
    return kept;
  });
}

function dumpChains(family: number, table: string): [string, HeldChain["hook"]][] {
  return dumpAll(Get.CHAIN, family, [], (chain) => {
    if (text(chain[TABLE_NAME]) !== table) return undefined;
    const [, number, priority] = attributes(chain[ChainAttr.HOOK]);
    const hook = number && {
      name: HOOKS[networkNumber(number)] ?? "other",
      priority: networkNumber(priority) | 0,
      type: text(chain[ChainAttr.TYPE]),
      accepts: networkNumber(chain[ChainAttr.POLICY]) === ACCEPT,
    };
    return [text(chain[ChainAttr.NAME]), hook];
  });
}

interface SetLayout extends Pick<HeldSet, "dynamic" | "unusual"> {
  readonly name: string;
  readonly key: readonly FieldType[];
  readonly value?: FieldType | "verdict";
}

function dumpSets(family: Family): SetLayout[] {
  return dumpAll(Get.SET, FAMILY_NUMBERS[family], [attribute(TABLE_NAME, TABLE)], (set) => {
    const flags = networkNumber(set[SetAttr.FLAGS]);
    if (flags & SetFlag.ANONYMOUS) return undefined;
    const key: FieldType[] = [];
    for (let types = networkNumber(set[SetAttr.KEY_TYPE]); types; types >>>= 6) {
      key.unshift(FIELD_TYPES.get(types & 0x3f) ?? OTHER_TYPE);
    }
    const dataType = networkNumber(set[SetAttr.DATA_TYPE]);
    const value = dataType === VERDICT_TYPE ? "verdict" : FIELD_TYPES.get(dataType) ?? OTHER_TYPE;
    const dynamic = (flags & SetFlag.TIMEOUT) !== 0;
    const [, sizeLimit] = attributes(set[SetAttr.DESC]);
    return {
      name: text(set[SetAttr.NAME]),
      key,
      value: flags & SetFlag.MAP ? value : undefined,
      dynamic,
      unusual: (flags & ~(SetFlag.MAP | SetFlag.TIMEOUT | SetFlag.EVAL)) !== 0 ||
        !key.length || key.includes(OTHER_TYPE) || (!dynamic && networkNumber(sizeLimit) > 0),
    };
  });
}

function dumpElements(family: Family, set: SetLayout): HeldElement[] {
  return dumpAll(Get.ELEMENTS, FAMILY_NUMBERS[family], naming(set), (m) => elementsIn(m, set))
    .flat();
}

function naming(set: SetLayout): Uint8Array[] {
  return [attribute(TABLE_NAME, TABLE), attribute(SetAttr.NAME, set.name)];
}

function elementsIn(message: Attributes, set: SetLayout): HeldElement[] {
  return attributeList(message[ElementAttr.LIST]).map((each) =>
    decodeElement(attributes(each), set)
  );
}

function decodeElement(element: Attributes, set: SetLayout): HeldElement {
  const [, keyBytes] = attributes(element[ElementAttr.KEY]);
  const [, valueBytes, verdict] = attributes(element[ElementAttr.DATA]);
  const [, , counter] = attributes(element[ElementAttr.EXPRESSION]);
  let at = 0;
  const fields = keyBytes && set.key.map(({ bytes, read }) => {
    const field = read(keyBytes.subarray(at, at + bytes));
    at += padded(bytes);
    return field;
  });
  return {
    // An element with no key is a catch-all.
    key: fields?.join(FIELD_SEPARATOR) ?? "*",
    value: set.value === "verdict"
      ? decodeVerdict(attributes(verdict))
      : valueBytes && set.value?.read(valueBytes),
    packets: counter && networkNumber(attributes(counter)[2]),
  };
}

function decodeVerdict([, code, chain]: Attributes): string {
  const verb = VERDICTS.get(networkNumber(code) | 0) ?? "other";
  return chain ? `${verb} ${text(chain)}` : verb;
}

/** User data is a run of type, length and value; type 0 is the comment. */
function commentIn(data: Uint8Array | undefined): string {
  for (let at = 0; data && at + 2 <= data.length; at += 2 + data[at + 1]) {
    if (data[at] === 0) return text(data.subarray(at + 2, at + 2 + data[at + 1]));
  }
  return "";
}

/**
 * Any commit, to any table, marks a dump as interrupted. On a busy host the last attempt is taken
 * as it is: a commit to our own table is heard, and leads to another reading.
 */
function dumpAll<T>(
  type: number,
  family: number,
  filter: Uint8Array[],
  decode: (object: Attributes, family: number) => T | undefined,
): T[] {
  sharedSocket ??= new NetlinkSocket(NETLINK_NETFILTER);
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
