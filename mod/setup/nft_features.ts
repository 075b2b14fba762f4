/** Each kernel feature that the ruleset needs, with the smallest ruleset that uses it. */
import type { Family } from "../../rules/model/mod.ts";
import * as nft from "../../rules/nft/json.ts";
import { frontendKey } from "../../rules/nft/mod.ts";

export interface Feature {
  readonly name: string;
  /** The module and kernel option that provide it. */
  readonly provider: string;
  /** Only session affinity needs it. */
  readonly optional?: true;
  /** Self-contained, once the table is there. */
  readonly commands: readonly nft.Command[];
}

/** Only ever check-loaded, so it never exists. */
const TABLE = "edgeproxy-proof";

/** The first is the table itself, and a feature comes after those that it depends on. */
export function featuresOf(family: Family, counting = false): Feature[] {
  const version = family === "ip" ? 4 : 6;
  const address = family === "ip" ? "192.0.2.1" : "2001:db8::1";
  const [addressType, daddr] = [nft.addressType(family), nft.daddr(family)];
  const isTcp = nft.equals(nft.l4proto, nft.PROTOCOL_NUMBERS.tcp);

  type Place = [type: nft.BaseChain["type"], hook: nft.BaseChain["hook"]];
  const named = (name: string): nft.Named => ({ family, table: TABLE, name });
  const hooked = (...[type, hook]: Place): nft.Command => ({
    add: { chain: { ...named(`${type}-${hook}`), type, hook, prio: -101, policy: "accept" } },
  });
  const rule = (place: Place, ...expr: nft.Statement[]): nft.Command[] => [
    hooked(...place),
    { add: { rule: { family, table: TABLE, chain: place.join("-"), expr, comment: "" } } },
  ];
  const plainRule = (...expr: nft.Statement[]): nft.Command[] =>
    rule(["filter", "prerouting"], ...expr);
  const set = (name: string, properties: nft.SetProperties): nft.Command => ({
    add: { set: { ...named(name), ...properties } },
  });

  return [
    {
      name: "nftables",
      provider: `nf_tables (CONFIG_NF_TABLES, CONFIG_NF_TABLES_IPV${version})`,
      commands: [{ add: { table: { family, name: TABLE } } }, hooked("filter", "output")],
    },
    {
      name: "connection tracking",
      provider: "nf_conntrack and nft_ct (CONFIG_NF_CONNTRACK, CONFIG_NFT_CT)",
      commands: plainRule(nft.wasTranslated),
    },
    {
      name: "NAT chains",
      provider: "nf_nat and nft_chain_nat (CONFIG_NF_NAT, CONFIG_NFT_NAT)",
      commands: (["prerouting", "output", "postrouting"] as const).map((at) => hooked("nat", at)),
    },
    {
      name: "dnat",
      provider: "nft_nat (CONFIG_NFT_NAT)",
      commands: rule(["nat", "prerouting"], isTcp, nft.dnat(address, 80)),
    },
    {
      name: "masquerade",
      provider: "nft_masq (CONFIG_NFT_MASQ)",
      commands: rule(["nat", "postrouting"], { masquerade: { flags: ["fully-random"] } }),
    },
    {
      name: "numgen",
      provider: "nft_numgen (CONFIG_NFT_NUMGEN)",
      commands: plainRule(...nft.withChance(1, 2)),
    },
    {
      name: "fib",
      provider: `nft_fib_ipv${version} (CONFIG_NFT_FIB_IPV${version})`,
      commands: plainRule(nft.isOwn("saddr")),
    },
    {
      name: "reject",
      provider: `nft_reject_ipv${version} (CONFIG_NFT_REJECT, CONFIG_NFT_REJECT_IPV${version})`,
      commands: plainRule(isTcp, { reject: { type: "tcp reset" } }),
    },
    ...counting
      ? [{
        name: "counters",
        provider: "nft_counter (CONFIG_NFT_COUNTER, part of nf_tables from Linux 5.17)",
        commands: [set("counted", { type: addressType, stmt: [{ counter: null }] })],
      }]
      : [],
    {
      name: "concatenated maps",
      provider: "nf_tables (CONFIG_NF_TABLES)",
      commands: [
        set("verdicts", { type: [addressType, "inet_proto", "inet_service"], map: "verdict" }),
        ...plainRule(nft.vmap(frontendKey(family, "address"), "verdicts")),
      ],
    },
    {
      name: "dynamic sets",
      provider: "nf_tables (CONFIG_NF_TABLES)",
      commands: [
        set("seen", { type: addressType, flags: ["timeout"], size: 16 }),
        ...plainRule(nft.update("seen", daddr, 1)),
      ],
    },
    {
      name: "header rewriting",
      provider: "nf_tables, outside a user namespace",
      optional: true,
      commands: plainRule(nft.setAddress(daddr, address)),
    },
  ];
}
