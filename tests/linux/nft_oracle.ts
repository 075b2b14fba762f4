/** Captures what the installed nft sends to the kernel, and prints batches in a comparable form. */
import assert from "node:assert/strict";
import { decodeMessages, hostUint32, padded, text } from "../../rules/netlink/message.ts";
import { kernelRules, loadedRules, must, run } from "../lab/mod.ts";

const [BEGIN, END, NEW_SET, NEW_ELEMENTS] = [0x10, 0x11, 0xa09, 0xa0c];
const DELETE_ELEMENTS = 0xa0e;
const NESTED = 0x8000;
const littleEndian = (number, bytes) =>
  Array.from({ length: bytes }, (_, i) => number >> 8 * i & 255);

/** nft prints each message that it sends as a table of four bytes a row. */
export async function throughNft(commands, wrapper = []) {
  const stdin = JSON.stringify({ nftables: commands });
  const { code, stdout, stderr } = await run([...wrapper, "nft", "-j", "--debug=mnl", "-f", "-"], {
    stdin,
  });
  // deno-lint-ignore no-control-regex
  const bytes = stdout.replaceAll(/\x1b\[[\d;]*m/g, "").split("\n").flatMap((row) => {
    let match;
    if ((match = /^\| {2}(\d{10}) {2}\|/.exec(row))) return littleEndian(match[1], 4);
    if ((match = /^\|((?: [\da-f]{2}){4}) {2}\|/.exec(row))) {
      return [...Uint8Array.fromHex(match[1].replaceAll(" ", ""))];
    }
    if ((match = /^\|(\d{5})\|(.).\|(\d{5})\|/.exec(row))) {
      return [
        ...littleEndian(match[1], 2),
        ...littleEndian(match[3] | (match[2] === "N" && NESTED), 2),
      ];
    }
    // nft shows only four of a message's flags, which do not include NLM_F_CREATE and the like.
    if ((match = /^\| (\d{5}) \| .{4} \|/.exec(row))) return littleEndian(match[1], 4);
    return [];
  });
  const error = code
    ? /Error: (?:Could not process rule: )?(.*)/.exec(stderr)?.[1] ?? stderr
    : undefined;
  return { sent: linesOf(Uint8Array.from(bytes)), error };
}

/**
 * Returns a line for each message of a batch, or for each element. It leaves out what has no
 * meaning and differs between runs or versions of nft: the ids of named sets, the order of an
 * object's attributes, and how elements are divided among messages.
 */
export function linesOf(bytes) {
  const messages = [...decodeMessages(bytes)];
  const batch = messages.slice(messages.findIndex(({ type }) => type === BEGIN) + 1);
  const anonymousIds = [];
  const withIds = (list, nameType, idType) => {
    const isAnonymous = text(list.find(({ type }) => type === nameType).value) === "__map%d";
    return list.flatMap((each) => {
      if (each.type !== idType) return each;
      if (!isAnonymous) return [];
      const id = each.value.toHex();
      if (!anonymousIds.includes(id)) anonymousIds.push(id);
      return { type: idType, value: Uint8Array.of(anonymousIds.indexOf(id)) };
    });
  };
  const show = (list, expression) => {
    if (expression === "lookup") list = withIds(list, 1, 4);
    if (expression === "dynset") list = withIds(list, 1, 2);
    const name = list[0]?.isNested ? undefined : text(list[0]?.value);
    return list.toSorted((a, b) => a.type - b.type).map(({ type, value, isNested }) =>
      isNested ? `${type}{${show(split(value), name)}}` : `${type}=${value.toHex()}`
    ).join(" ");
  };
  return batch.filter(({ type }) => type !== END).flatMap(({ type, body }) => {
    let list = split(body.subarray(4));
    if (type === NEW_SET) list = withIds(list, 2, 10).flatMap(asOlderNft);
    if (type === NEW_ELEMENTS) list = withIds(list, 2, 4);
    const head = `${type.toString(16)} ${body.subarray(0, 4).toHex()}`;
    const elements = [NEW_ELEMENTS, DELETE_ELEMENTS].includes(type) &&
      list.find((each) => each.isNested);
    if (!elements) return `${head} ${show(list)}`;
    const set = show(list.filter((each) => each !== elements));
    return split(elements.value).map(({ value }) => `${head} ${set} ${show(split(value))}`);
  });
}

/** Saves the whole ruleset and loads it again, as a firewall does across a reboot. */
export async function assertListingLoads() {
  const listing = await must(["nft", "-s", "list", "ruleset"]);
  const again = await loadedRules(listing, "");
  assert.deepEqual(again, await kernelRules("own"));
}

function split(bytes) {
  const list = [];
  for (let at = 0; at < bytes.length;) {
    const [length, type] = [hostUint32(bytes, at) & 0xffff, hostUint32(bytes, at) >>> 16];
    const value = bytes.subarray(at + 4, at + length);
    list.push({ type: type & ~NESTED, isNested: type >= NESTED, value });
    at += padded(length);
  }
  return list;
}

const { stdout: version } = await run(["nft", "--version"]);
const NFT_VERSION = /v([\d.]+)/.exec(version)[1];

/**
 * A newer nft writes "typeof" metadata that crashes older ones, and gives an anonymous map no size.
 * So with a newer nft, those two are not compared.
 */
function asOlderNft(attribute, _, all) {
  const [SIZE, USERDATA, TYPEOF_NOTES] = [9, 13, [3, 4]];
  const isAnonymous = all.some(({ value }) => text(value) === "__map%d");
  const isOlder = NFT_VERSION.localeCompare("1.0.7", "en", { numeric: true }) < 0;
  if (!isOlder && isAnonymous && attribute.type === SIZE) return [];
  if (isOlder || attribute.type !== USERDATA) return attribute;
  const [{ value }, kept] = [attribute, []];
  for (let at = 0; at < value.length; at += 2 + value[at + 1]) {
    if (!TYPEOF_NOTES.includes(value[at])) kept.push(...value.subarray(at, at + 2 + value[at + 1]));
  }
  return { ...attribute, value: Uint8Array.from(kept) };
}
