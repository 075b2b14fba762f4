/**
 * Prints any program's table in the layout of `nft list ruleset`. The text is for people to read,
 * and nft cannot load it.
 */
import { type Attributes, attributes, networkNumber } from "../netlink/message.ts";
import type { KernelChain } from "../nft/mod.ts";
import { ElementAttr, SetFlag } from "../nft/netlink/constants.ts";
import { type Datatype, readFields } from "../nft/netlink/datatypes.ts";
import { readElement } from "../nft/netlink/elements.ts";
import type { KernelRule } from "../nft/netlink/expressions.ts";
import { isAnonymous, type NamedLayout } from "../nft/netlink/sets.ts";
import { FIELD_SEPARATOR } from "../select/mod.ts";
import { ruleText } from "./rule_text.ts";

interface ListedSet extends NamedLayout {
  readonly elements: readonly Attributes[];
}

export interface ListedTable {
  readonly family: number;
  readonly name: string;
  readonly dormant: boolean;
  readonly chains: readonly [name: string, hook: KernelChain["hook"]][];
  readonly rules: ReadonlyMap<string, readonly KernelRule[]>;
  readonly sets: readonly ListedSet[];
}

/** The NFPROTO_* numbers, from linux/netfilter.h. */
const FAMILIES: Record<number, string> = {
  1: "inet",
  2: "ip",
  3: "arp",
  5: "netdev",
  7: "bridge",
  10: "ip6",
};
const INTERVAL_END = 1;

export function tableLines(table: ListedTable): string[] {
  const anonymous = new Map(table.sets.filter(isAnonymous).map((set) => [set.name, set]));
  const setText = (name: string): string =>
    anonymous.has(name) ? `{ ${elementTexts(anonymous.get(name)!).join(", ")} }` : `@${name}`;
  return block(`table ${FAMILIES[table.family] ?? table.family} ${table.name}`, [
    ...table.dormant ? ["flags dormant"] : [],
    ...table.sets.filter((set) => !isAnonymous(set)).flatMap(setLines),
    ...table.chains.flatMap(([name, hook]) =>
      block(`chain ${name}`, [
        ...hook ? [hookLine(hook)] : [],
        ...(table.rules.get(name) ?? []).map((rule) =>
          ruleText(rule, setText, !["netdev", "arp"].includes(FAMILIES[table.family]))
        ),
      ])
    ),
  ]);
}

function block(head: string, lines: readonly string[]): string[] {
  return [`${head} {`, ...lines.map((line) => `    ${line}`), "}"];
}

function hookLine({ type, name, priority, accepts }: NonNullable<KernelChain["hook"]>): string {
  return `type ${type} hook ${name} priority ${priority}; policy ${accepts ? "accept" : "drop"};`;
}

function setLines(set: ListedSet): string[] {
  const names = (fields: readonly Datatype[]): string =>
    fields.map(({ name }) => name).join(FIELD_SEPARATOR);
  return block(`${set.value ? "map" : "set"} ${set.name}`, [
    `type ${names(set.key)}${set.value ? ` : ${names(set.value)}` : ""}`,
    ...set.elements.length ? block("elements =", elementTexts(set)) : [],
  ]);
}

function elementTexts(set: ListedSet): string[] {
  const bytesOf = (data?: Uint8Array): Uint8Array | undefined => attributes(data)[1];
  const isEnd = (element: Attributes): boolean =>
    (networkNumber(element[ElementAttr.FLAGS]) & INTERVAL_END) !== 0;
  // The kernel stores an interval as two elements: its first value, and one past its last. Where an
  // end and a start have the same key, the end must sort first.
  const sorted = set.elements
    .map((element) => ({
      element,
      order: `${bytesOf(element[ElementAttr.KEY])?.toHex()}${+!isEnd(element)}`,
    }))
    .sort((a, b) => a.order < b.order ? -1 : 1).map(({ element }) => element);
  return sorted.flatMap((element, i) => {
    if (isEnd(element)) return [];
    const { key, value, packets } = readElement(element, set);
    const first = bytesOf(element[ElementAttr.KEY]);
    const last = first && set.flags & SetFlag.INTERVAL
      ? bytesOf(element[ElementAttr.KEY_END]) ??
        minusOne(bytesOf(sorted[i + 1]?.[ElementAttr.KEY]) ?? first.map(() => 0))
      : undefined;
    const end = last && readFields(set.key, last);
    return `${key}${end && end !== key ? `-${end}` : ""}` +
      `${packets === undefined ? "" : ` counter packets ${packets}`}${value ? ` : ${value}` : ""}`;
  });
}

/**
 * Subtracts one from a big-endian number. Zero wraps round to the highest value, which suits an
 * interval with no end element.
 */
function minusOne(bytes: Uint8Array): Uint8Array {
  const borrowsFrom = bytes.findLastIndex((byte) => byte !== 0);
  return bytes.map((byte, i) => i < borrowsFrom ? byte : byte - 1);
}
