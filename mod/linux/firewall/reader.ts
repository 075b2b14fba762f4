/**
 * Reads only the parts of other programs' tables that one packet would pass through, with the dumps
 * on another thread. It uses notifications to detect when any of those parts has changed.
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
  Delete,
  DORMANT,
  ElementAttr,
  ElementsAttr,
  Get,
  New,
  RuleAttr,
  TABLE_NAME,
  TableAttr,
} from "../../../rules/nft/netlink/constants.ts";
import { DataAttr } from "../../../rules/nft/netlink/data.ts";
import { Mutex } from "../../async/mod.ts";
import { SystemError, unlessMissing } from "../libc.ts";
import { isInterrupted, netfilterHeader, NetlinkSocket } from "../netlink/socket.ts";
import { setSelector } from "../nftables/dump.ts";
import type { RulesetListener } from "../nftables/monitor.ts";
import type { FirewallChain, FirewallRule, Hook, Packet } from "./model.ts";
import { decodeRuleFor, type LookUp } from "./nft_rule.ts";
import { decodeChain } from "./nft_tables.ts";

// From linux/netfilter/nf_tables.h.
const NFT_MSG = { DESTROYTABLE: 0xa1a, DESTROYCHAIN: 0xa1b };
const NFTA_LIST_ELEM = 1;

const TABLE_CHANGES = [New.TABLE, Delete.TABLE, NFT_MSG.DESTROYTABLE];
const CHAIN_CHANGES = [New.CHAIN, Delete.CHAIN, NFT_MSG.DESTROYCHAIN];
const ATTEMPTS = 3;

// These stay open, since closing a socket waits for netfilter's deferred clean-up.
let dumpSocket: NetlinkSocket | undefined;
let requestSocket: NetlinkSocket | undefined;
const dumps = new Mutex();

export class FirewallReader implements RulesetListener {
  /** Counts the changes to what was read, if the reader is registered for notifications. */
  changes = 0;
  /** The names of the base chains on the input and forward hooks, by family and table. */
  readonly #baseChains = new Map<number, Map<string, Set<string>>>();
  /** The names of the chains and sets that were read, by table. */
  readonly #tracked = new Map<string, Set<string>>();

  /**
   * Returns the base chains on a hook, by table and without their rules. Dormant tables are left
   * out, since they see no packets.
   */
  async baseChains(family: number, hook: Hook): Promise<Map<string, FirewallChain[]>> {
    const active: string[] = [];
    await dump(Get.TABLE, family, [], (table) => {
      if (!(networkNumber(table[TableAttr.FLAGS]) & DORMANT)) active.push(text(table[TABLE_NAME]));
    });
    const known = this.#baseChains.get(family) ?? await this.#listBaseChains(family);
    for (const table of known.keys()) {
      if (!getObject(Get.TABLE, family, attribute(TABLE_NAME, table))) known.delete(table);
    }
    return new Map(active.map((table) => {
      const names = known.get(table) ?? new Set();
      const chains = [...names].flatMap((name) => {
        const chain = findChain(family, table, name);
        if (!chain) names.delete(name);
        return chain?.base?.hook === hook ? [chain] : [];
      });
      return [table, chains];
    }));
  }

  /** Returns the rules of one chain that could give this packet a verdict. */
  async rules(
    family: number,
    table: string,
    chain: string,
    packet: Packet,
    certainOnly = false,
  ): Promise<FirewallRule[]> {
    this.track(table, chain);
    const lookUp: LookUp = (set, key) => {
      this.track(table, set);
      return findElement(family, table, set, key);
    };
    const rules: FirewallRule[] = [];
    const selector = [attribute(TABLE_NAME, table), attribute(RuleAttr.CHAIN, chain)];
    await dump(Get.RULE, family, selector, (each) => {
      const rule = decodeRuleFor(each, packet, lookUp, certainOnly);
      if (rule) rules.push(rule);
    });
    return rules;
  }

  /** Counts later changes to this chain or set in `changes`. */
  track(table: string, name: string): void {
    add(this.#tracked, table, name);
  }

  /** Stops tracking the chains and sets that were read. Call this before reading them again. */
  forget(): void {
    this.#tracked.clear();
  }

  notified({ type, body }: Message): void {
    const object = attributes(body, 4);
    const isChain = CHAIN_CHANGES.includes(type);
    const isBaseChain = isChain && this.#noteBaseChain(body[0], object);
    // A rule's chain and an element's set have the same attribute number.
    const name = object[isChain ? ChainAttr.NAME : ElementsAttr.SET];
    const isTracked = this.#tracked.get(text(object[TABLE_NAME]))?.has(text(name));
    if (isBaseChain || isTracked || TABLE_CHANGES.includes(type)) this.changes++;
  }

  missed(): void {
    this.#baseChains.clear();
    this.changes++;
  }

  /**
   * The kernel cannot list only the base chains, and a family may have very many others. So this
   * runs once, and notifications then keep the result up to date.
   */
  async #listBaseChains(family: number): Promise<Map<string, Set<string>>> {
    const known = new Map<string, Set<string>>();
    this.#baseChains.set(family, known);
    try {
      // An interrupted dump may have gaps. The attempts add up, and are unlikely to share a gap.
      for (let attempt = 0; attempt < ATTEMPTS; attempt++) {
        if (await dump(Get.CHAIN, family, [], (chain) => this.#noteBaseChain(family, chain))) break;
      }
    } catch (error) {
      this.#baseChains.delete(family);
      throw error;
    }
    return known;
  }

  #noteBaseChain(family: number, chain: Attributes): boolean {
    if (!chain[ChainAttr.HOOK] || !decodeChain(chain).base?.hook) return false;
    const known = this.#baseChains.get(family);
    if (known) add(known, text(chain[TABLE_NAME]), text(chain[ChainAttr.NAME]));
    return true;
  }
}

/** Returns the chain without its rules. */
export function findChain(family: number, table: string, name: string): FirewallChain | undefined {
  const chain = getObject(
    Get.CHAIN,
    family,
    attribute(TABLE_NAME, table),
    attribute(ChainAttr.NAME, name),
  );
  return chain && decodeChain(chain);
}

/** The kernel does the look-up, so a large set costs no more than a small one. */
function findElement(
  family: number,
  table: string,
  set: string,
  key: readonly number[],
): ReturnType<LookUp> {
  const element = nested(
    ElementsAttr.LIST,
    nested(
      NFTA_LIST_ELEM,
      nested(ElementAttr.KEY, attribute(DataAttr.VALUE, Uint8Array.from(key))),
    ),
  );
  try {
    const found = getObject(
      Get.ELEMENTS,
      family,
      ...setSelector(table, set),
      element,
    );
    return found ? attributes(attributeList(found[ElementsAttr.LIST])[0]) : false;
  } catch (error) {
    // The kernel rejects the look-up for a concatenated key, since only its last field is passed.
    if (error instanceof SystemError) return undefined;
    throw error;
  }
}

function getObject(
  type: number,
  family: number,
  ...selector: Uint8Array[]
): Attributes | undefined {
  const socket = requestSocket ??= new NetlinkSocket("netfilter");
  const reply = unlessMissing(() => socket.request(type, netfilterHeader(family), ...selector));
  return reply && attributes(reply[0].body, 4);
}

/** Returns false if a commit interrupted the dump. */
function dump(
  type: number,
  family: number,
  filter: Uint8Array[],
  visit: (object: Attributes) => void,
): Promise<boolean> {
  return dumps.run(async () => {
    const socket = dumpSocket ??= new NetlinkSocket("netfilter");
    let isComplete = true;
    try {
      for await (const messages of socket.slowDump(type, netfilterHeader(family), ...filter)) {
        for (const message of messages) {
          isComplete &&= !isInterrupted(message);
          visit(attributes(message.body, 4));
        }
      }
      return isComplete;
    } catch (error) {
      // Discard the socket, since the rest of the dump may still be queued on it.
      socket[Symbol.dispose]();
      dumpSocket = undefined;
      throw error;
    }
  });
}

function add(sets: Map<string, Set<string>>, key: string, member: string): void {
  sets.set(key, (sets.get(key) ?? new Set<string>()).add(member));
}
