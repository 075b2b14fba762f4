/** Which of the host's firewalls would drop a new connection. Needs NET_ADMIN, and no program. */
import { addressBytes, type Family, type Protocol } from "../../../rules/model/mod.ts";
import { PROTOCOL_NUMBERS } from "../../../rules/nft/json.ts";
import { TABLE } from "../../../rules/nft/mod.ts";
import type { FirewallChain, Hook, Packet } from "../../kernel/firewall.ts";
import { legacyTableNames, readLegacyTable } from "../../kernel/legacy_iptables.ts";
import { listLinks } from "../../kernel/links.ts";
import { FAMILY_NUMBERS } from "../../kernel/netlink/socket.ts";
import { readBaseChains, readRules } from "../../kernel/nftables/foreign_tables.ts";
import { KernelFiles } from "../../kernel/sysctl.ts";
import { type Certainty, droppingChains } from "./forward_fate.ts";

const INET = 1;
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
}

/** The surest first. edgeproxy's own tables are left out. */
export async function findDrops(
  hook: Hook,
  connection: NewConnection,
  files: KernelFiles = new KernelFiles(),
): Promise<Drop[]> {
  const packet = packetOf(connection);
  const { family } = packet;
  const drops: Drop[] = [];
  const judge = (
    place: Pick<Drop, "family" | "table">,
    chains: FirewallChain[],
    legacy = false,
  ): void => {
    for (const { name: chain, ...how } of droppingChains(chains, hook, packet)) {
      const ofIptables = place.family !== "inet" && chain === hook.toUpperCase() &&
        ["filter", "mangle", "security"].includes(place.table);
      const program = legacy
        ? `${family}tables-legacy`
        : ofIptables
        ? `${family}tables-nft`
        : "nft";
      drops.push({ hook, program, ...place, chain, ...how });
    }
  };
  for (const [name, number] of [["inet", INET], [family, FAMILY_NUMBERS[family]]] as const) {
    for (const [table, all] of await readBaseChains(number)) {
      if (table === TABLE && name !== "inet") continue;
      const bases = all.filter(({ base }) => base?.hook === hook);
      judge({ family: name, table }, await readReachable(number, table, bases, packet));
    }
  }
  for (const table of legacyTableNames(files, family).filter((name) => name !== "nat")) {
    judge({ family, table }, readLegacyTable(family, table), true);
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

/** Only the chains that the packet could enter, since a table may have very many. */
async function readReachable(
  family: number,
  table: string,
  bases: readonly FirewallChain[],
  packet: Packet,
): Promise<FirewallChain[]> {
  const chains = new Map(bases.map((chain) => [chain.name, chain]));
  for (const [name, chain] of chains) {
    const rules = await readRules(family, table, name, packet);
    chains.set(name, { ...chain, rules });
    for (const { target } of rules) {
      if (target && !chains.has(target)) chains.set(target, { name: target, rules: [] });
    }
  }
  return [...chains.values()];
}
