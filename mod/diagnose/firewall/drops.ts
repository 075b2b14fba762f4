/** Which of the host's firewalls would drop a new connection. Needs NET_ADMIN, and no program. */
import { addressBytes, type Family, type Protocol } from "../../../rules/model/mod.ts";
import { FAMILY_NUMBERS } from "../../../rules/netlink/message.ts";
import { PROTOCOL_NUMBERS } from "../../../rules/nft/json.ts";
import { TABLE } from "../../../rules/nft/mod.ts";
import { sleep } from "../../async/mod.ts";
import { type Certainty, droppingChains } from "../../linux/firewall/forward_verdict.ts";
import {
  type LegacyChain,
  legacyTableNames,
  openLegacyTable,
} from "../../linux/firewall/legacy_iptables.ts";
import type { FirewallChain, FirewallRule, Hook, Packet } from "../../linux/firewall/model.ts";
import { FirewallReader } from "../../linux/firewall/reader.ts";
import { listLinks } from "../../linux/net/links.ts";
import { KernelFiles } from "../../linux/sysctl.ts";

const INET = 1;
/** A few milliseconds' worth, which is the longest that a commit then waits. */
const RULES_AT_A_TIME = 1000;
const CERTAINTIES: readonly Certainty[] = ["certain", "likely", "possible"];

/** As the hook sees it, so after translation. The more is given, the surer the answer. */
export interface NewConnection {
  readonly family: Family;
  /** Whether edgeproxy sent it to an endpoint. True unless given. */
  readonly translated?: boolean;
  readonly source?: string;
  readonly destination?: string;
  readonly protocol?: Protocol;
  readonly port?: number;
  readonly inInterface?: string;
  readonly outInterface?: string;
}

export interface Drop {
  readonly hook: Hook;
  /** The program that edits the chain: `nft`, `iptables-nft`, `ip6tables-legacy` and so on. */
  readonly program: string;
  readonly family: Family | "inet";
  readonly table: string;
  readonly chain: string;
  /** As against by a rule. */
  readonly byPolicy: boolean;
  readonly certainty: Certainty;
  /** The chains on the way that the search was told to do without. */
  readonly ignored: readonly string[];
}

export interface DropSearch {
  /** One that is kept between searches reads less. */
  readonly reader?: FirewallReader;
  /** Judges as if these chains were empty. */
  without?(table: string, chain: string): boolean;
  /** Finds only what drops by default, by following the rules that surely match. Far cheaper. */
  readonly byDefault?: boolean;
}

/** The surest first. edgeproxy's own tables are left out. */
export async function findDrops(
  hook: Hook,
  connection: NewConnection,
  files: KernelFiles = new KernelFiles(),
  { reader = new FirewallReader(), without, byDefault }: DropSearch = {},
): Promise<Drop[]> {
  const packet = packetOf(connection);
  const drops: Drop[] = [];
  for await (const { bases, rulesOf, ...place } of tablesAt(hook, packet, files, reader)) {
    // Only the chains that the packet could enter are read, since a table may have very many.
    const chains = new Map(bases.map((chain) => [chain.name, chain]));
    const ignored: string[] = [];
    for (const [name, chain] of chains) {
      if (without?.(place.table, name)) {
        ignored.push(name);
        continue;
      }
      const rules = await rulesOf(name, byDefault);
      chains.set(name, { ...chain, rules });
      for (const { target } of rules) {
        if (target && !chains.has(target)) chains.set(target, { name: target, rules: [] });
      }
    }
    for (const { name: chain, ...how } of droppingChains([...chains.values()], hook, packet)) {
      const { family, table, isLegacy } = place;
      const ofIptables = family !== "inet" && chain === hook.toUpperCase() &&
        ["filter", "mangle", "security"].includes(table);
      const program = isLegacy
        ? `${family}tables-legacy`
        : ofIptables
        ? `${family}tables-nft`
        : "nft";
      drops.push({ hook, program, family, table, chain, ignored, ...how });
    }
  }
  return drops.sort((a, b) => CERTAINTIES.indexOf(a.certainty) - CERTAINTIES.indexOf(b.certainty));
}

/** Such as "iptables-nft's FORWARD chain (filter)", or "the chain inet firewall input". */
export function describeChain({ program, family, table, chain }: Drop): string {
  if (program === "nft") return `the chain ${family} ${table} ${chain}`;
  return `${program}'s ${chain} chain (${table})`;
}

/** The command that lets translated connections through, or else those to one port. */
export function acceptCommand(
  { program, family, table, chain, byPolicy }: Drop,
  only?: { readonly protocol: Protocol; readonly port: number },
): string {
  if (program === "nft") {
    const match = only ? `${only.protocol} dport ${only.port}` : "ct status dnat";
    return `nft ${byPolicy ? "add" : "insert"} rule ${family} ${table} ${chain} ${match} accept`;
  }
  const match = only ? `-p ${only.protocol} --dport ${only.port}` : "-m conntrack --ctstate DNAT";
  return `${program} -t ${table} ${byPolicy ? "-A" : "-I"} ${chain} ${match} -j ACCEPT`;
}

function packetOf(connection: NewConnection): Packet {
  const { family, translated = true, source, destination, protocol, port } = connection;
  const linkOf = (name?: string): Packet["in"] =>
    name === undefined ? undefined : listLinks().find((link) => link.name === name);
  return {
    family,
    translated,
    source: source ? addressBytes(source) : undefined,
    destination: destination ? addressBytes(destination) : undefined,
    protocol: protocol && PROTOCOL_NUMBERS[protocol],
    port,
    in: linkOf(connection.inInterface),
    out: linkOf(connection.outInterface),
  };
}

interface HookedTable extends Pick<Drop, "family" | "table"> {
  readonly isLegacy?: true;
  readonly bases: readonly FirewallChain[];
  rulesOf(chain: string, sureOnly?: boolean): Promise<FirewallRule[]>;
}

async function* tablesAt(
  hook: Hook,
  packet: Packet,
  files: KernelFiles,
  reader: FirewallReader,
): AsyncGenerator<HookedTable> {
  const { family } = packet;
  for (const [name, number] of [["inet", INET], [family, FAMILY_NUMBERS[family]]] as const) {
    for (const [table, bases] of await reader.baseChains(number, hook)) {
      if (table === TABLE && name !== "inet") continue;
      yield {
        family: name,
        table,
        bases,
        rulesOf: (chain, sureOnly) => reader.rules(number, table, chain, packet, sureOnly),
      };
    }
  }
  for (const table of legacyTableNames(files, family)) {
    if (table === "nat" || table === "raw") continue;
    const chains = new Map(openLegacyTable(family, table).map((chain) => [chain.name, chain]));
    const bases = [...chains.values()].filter(({ base }) => base?.hook === hook)
      .map((chain) => ({ ...chain, rules: [] }));
    yield {
      family,
      table,
      isLegacy: true,
      bases,
      rulesOf: (chain, sureOnly) => sift(chains.get(chain)!, packet, sureOnly),
    };
  }
}

async function sift(chain: LegacyChain, packet: Packet, sureOnly = false): Promise<FirewallRule[]> {
  const kept: FirewallRule[] = [];
  let count = 0;
  for (const rule of chain.rules()) {
    const match = rule.verdict ? rule.matches(packet) : false;
    if (match ?? !sureOnly) kept.push({ ...rule, matches: () => match });
    if (++count % RULES_AT_A_TIME === 0) await sleep(0);
  }
  return kept;
}
