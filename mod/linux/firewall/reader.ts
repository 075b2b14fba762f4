/**
 * Reads as little of other programs' tables as one packet's fate takes, off the main thread, and
 * tells from their notifications when any of that has changed.
 */
import {
  attribute,
  attributeList,
  type Attributes,
  attributes,
  type Message,
  nested,
  networkNumber,
  text,
} from "../../../rules/netlink/message.ts";
import {
  ChainAttr,
  DORMANT,
  ElementsAttr,
  Get,
  RuleAttr,
  TABLE_NAME,
  TableAttr,
} from "../../../rules/nft/netlink/constants.ts";
import { Mutex } from "../../async/mod.ts";
import { Errno, SystemError } from "../libc.ts";
import { netfilterHeader, NetlinkSocket } from "../netlink/socket.ts";
import type { RulesetListener } from "../nftables/monitor.ts";
import type { FirewallChain, FirewallRule, Hook, Packet } from "./model.ts";
import { judgeRule, type LookUp } from "./nft_rule.ts";
import { decodeChain } from "./nft_tables.ts";

// From linux/netfilter/nf_tables.h: each kind's messages for new, delete and destroy.
const TABLE_NEWS = [0xa00, 0xa02, 0xa1a], CHAIN_NEWS = [0xa03, 0xa05, 0xa1b];
const DUMP_INTERRUPTED = 0x10;
const LISTINGS = 3;

// Kept open: closing a netfilter socket waits for the kernel's deferred clean-up.
let dumpSocket: NetlinkSocket | undefined;
let askSocket: NetlinkSocket | undefined;
const dumps = new Mutex();

export class FirewallReader implements RulesetListener {
  /** How many changes have touched what was read. It counts only if it overhears them. */
  changes = 0;
  /** By family and table, the chains that have been seen on a hook. */
  readonly #hooked = new Map<number, Map<string, Set<string>>>();
  /** By table, the chains and sets that were read. */
  readonly #heeded = new Map<string, Set<string>>();

  /** By table, with no rules. Those of a dormant table see no packet, and are left out. */
  async baseChains(family: number, hook: Hook): Promise<Map<string, FirewallChain[]>> {
    const awake: string[] = [];
    await dump(Get.TABLE, family, [], (table) => {
      if (!(networkNumber(table[TableAttr.FLAGS]) & DORMANT)) awake.push(text(table[TABLE_NAME]));
    });
    const hooked = this.#hooked.get(family) ?? await this.#listHooked(family);
    for (const table of hooked.keys()) {
      if (!ask(Get.TABLE, family, attribute(TABLE_NAME, table))) hooked.delete(table);
    }
    return new Map(awake.map((table) => {
      const names = hooked.get(table) ?? new Set();
      const chains = [...names].flatMap((name) => {
        const chain = findChain(family, table, name);
        if (!chain) names.delete(name);
        return chain?.base?.hook === hook ? [chain] : [];
      });
      return [table, chains];
    }));
  }

  /** Those of one chain's rules that could decide this packet's fate. */
  async rules(
    family: number,
    table: string,
    chain: string,
    packet: Packet,
    sureOnly = false,
  ): Promise<FirewallRule[]> {
    this.heed(table, chain);
    const lookUp: LookUp = (set, key) => {
      this.heed(table, set);
      return findElement(family, table, set, key);
    };
    const rules: FirewallRule[] = [];
    const naming = [attribute(TABLE_NAME, table), attribute(RuleAttr.CHAIN, chain)];
    await dump(Get.RULE, family, naming, (each) => {
      const rule = judgeRule(each, packet, lookUp, sureOnly);
      if (rule) rules.push(rule);
    });
    return rules;
  }

  /** From now on, changes to this chain or set count. */
  heed(table: string, name: string): void {
    add(this.#heeded, table, name);
  }

  /** Call before reading anew. */
  forget(): void {
    this.#heeded.clear();
  }

  hear({ type, body }: Message): void {
    const object = attributes(body, 4);
    const isChain = CHAIN_NEWS.includes(type);
    const isHooked = isChain && this.#noteHook(body[0], object);
    // Rules name their chain, and elements their set, in the same attribute.
    const name = object[isChain ? ChainAttr.NAME : ElementsAttr.SET];
    const isHeeded = this.#heeded.get(text(object[TABLE_NAME]))?.has(text(name));
    if (isHooked || isHeeded || TABLE_NEWS.includes(type)) this.changes++;
  }

  missed(): void {
    this.#hooked.clear();
    this.changes++;
  }

  /** The kernel can list only every chain of a family, so this is done once. */
  async #listHooked(family: number): Promise<Map<string, Set<string>>> {
    const hooked = new Map<string, Set<string>>();
    this.#hooked.set(family, hooked);
    try {
      // A listing that a commit has interrupted may have gaps, though hardly the same ones twice.
      for (let listing = 0; listing < LISTINGS; listing++) {
        if (await dump(Get.CHAIN, family, [], (chain) => this.#noteHook(family, chain))) break;
      }
    } catch (error) {
      this.#hooked.delete(family);
      throw error;
    }
    return hooked;
  }

  #noteHook(family: number, chain: Attributes): boolean {
    if (!chain[ChainAttr.HOOK] || !decodeChain(chain).base?.hook) return false;
    const hooked = this.#hooked.get(family);
    if (hooked) add(hooked, text(chain[TABLE_NAME]), text(chain[ChainAttr.NAME]));
    return true;
  }
}

/** With no rules. */
export function findChain(family: number, table: string, name: string): FirewallChain | undefined {
  const chain = ask(
    Get.CHAIN,
    family,
    attribute(TABLE_NAME, table),
    attribute(ChainAttr.NAME, name),
  );
  return chain && decodeChain(chain);
}

/** The kernel does the search, so a set's size costs nothing. */
function findElement(
  family: number,
  table: string,
  set: string,
  key: readonly number[],
): ReturnType<LookUp> {
  const element = nested(
    ElementsAttr.LIST,
    nested(1, nested(1, attribute(1, Uint8Array.from(key)))),
  );
  try {
    const found = ask(
      Get.ELEMENTS,
      family,
      attribute(TABLE_NAME, table),
      attribute(ElementsAttr.SET, set),
      element,
    );
    return found ? attributes(attributeList(found[ElementsAttr.LIST])[0]) : false;
  } catch (error) {
    // A key of several fields is refused, since only the last is given.
    if (error instanceof SystemError) return undefined;
    throw error;
  }
}

function ask(type: number, family: number, ...naming: Uint8Array[]): Attributes | undefined {
  askSocket ??= new NetlinkSocket("netfilter");
  try {
    return attributes(askSocket.request(type, netfilterHeader(family), ...naming)[0].body, 4);
  } catch (error) {
    if (error instanceof SystemError && error.errno === Errno.ENOENT) return undefined;
    throw error;
  }
}

/** False if a commit came in between. */
function dump(
  type: number,
  family: number,
  filter: Uint8Array[],
  visit: (object: Attributes) => void,
): Promise<boolean> {
  return dumps.run(async () => {
    const socket = dumpSocket ??= new NetlinkSocket("netfilter");
    let isWhole = true;
    try {
      for await (const messages of socket.slowDump(type, netfilterHeader(family), ...filter)) {
        for (const { body, flags } of messages) {
          isWhole &&= !(flags & DUMP_INTERRUPTED);
          visit(attributes(body, 4));
        }
      }
      return isWhole;
    } catch (error) {
      // It may hold the rest of the dump.
      socket[Symbol.dispose]();
      dumpSocket = undefined;
      throw error;
    }
  });
}

function add(sets: Map<string, Set<string>>, key: string, member: string): void {
  sets.set(key, (sets.get(key) ?? new Set<string>()).add(member));
}
