/** Each kernel feature that the ruleset needs, with the smallest ruleset that uses it. */
import type { Family } from "../../../rules/model/mod.ts";

export interface Feature {
  readonly name: string;
  /** The module and kernel option that provide it. */
  readonly provider: string;
  /** Only session affinity needs it. */
  readonly optional?: true;
  /** Self-contained, once the table is there. */
  readonly commands: readonly object[];
}

/** Only ever check-loaded, so it never exists. */
const TABLE = "edgeproxy-proof";

/** The first is the table itself, and a feature comes after those that it depends on. */
export function featuresOf(family: Family, counting = false): Feature[] {
  const version = family === "ip" ? 4 : 6;
  const addressType = `ipv${version}_addr`;
  const address = family === "ip" ? "192.0.2.1" : "2001:db8::1";
  const daddr = { payload: { protocol: family, field: "daddr" } };
  const l4proto = { meta: { key: "l4proto" } };
  const key = { concat: [daddr, l4proto, { payload: { protocol: "th", field: "dport" } }] };
  const keyType = [addressType, "inet_proto", "inet_service"];

  const add = (kind: string, body: object): object => ({
    add: { [kind]: { family, table: TABLE, ...body } },
  });
  const hooked = (name: string, type: string, hook: string): object =>
    add("chain", { name, type, hook, prio: -101 });
  const rule = (type: string, hook: string, ...expr: object[]): object[] => [
    hooked(`${type}-${hook}`, type, hook),
    add("rule", { chain: `${type}-${hook}`, expr }),
  ];
  const plainRule = (...expr: object[]): object[] => rule("filter", "prerouting", ...expr);
  const match = (left: object, right: unknown): object => ({ match: { op: "==", left, right } });

  return [
    {
      name: "nftables",
      provider: `nf_tables (CONFIG_NF_TABLES, CONFIG_NF_TABLES_IPV${version})`,
      commands: [{ add: { table: { family, name: TABLE } } }, hooked("base", "filter", "output")],
    },
    {
      name: "connection tracking",
      provider: "nf_conntrack and nft_ct (CONFIG_NF_CONNTRACK, CONFIG_NFT_CT)",
      commands: plainRule({ match: { op: "in", left: { ct: { key: "state" } }, right: "new" } }),
    },
    {
      name: "NAT chains",
      provider: "nf_nat and nft_chain_nat (CONFIG_NF_NAT, CONFIG_NFT_NAT)",
      commands: ["prerouting", "output", "postrouting"].map((at) => hooked(`nat-${at}`, "nat", at)),
    },
    {
      name: "dnat",
      provider: "nft_nat (CONFIG_NFT_NAT)",
      commands: rule("nat", "prerouting", { dnat: { addr: address } }),
    },
    {
      name: "masquerade",
      provider: "nft_masq (CONFIG_NFT_MASQ)",
      commands: rule("nat", "postrouting", { masquerade: { flags: ["fully-random"] } }),
    },
    {
      name: "numgen",
      provider: "nft_numgen (CONFIG_NFT_NUMGEN)",
      commands: plainRule(match({ numgen: { mode: "random", mod: 2, offset: 0 } }, 0)),
    },
    {
      name: "fib",
      provider: `nft_fib_ipv${version} (CONFIG_NFT_FIB_IPV${version})`,
      commands: plainRule(match({ fib: { result: "type", flags: ["saddr"] } }, "local")),
    },
    {
      name: "reject",
      provider: `nft_reject_ipv${version} (CONFIG_NFT_REJECT, CONFIG_NFT_REJECT_IPV${version})`,
      commands: plainRule(match(l4proto, "tcp"), { reject: { type: "tcp reset" } }),
    },
    ...counting
      ? [{
        name: "counters",
        provider: "nft_counter (CONFIG_NFT_COUNTER, part of nf_tables from Linux 5.17)",
        commands: plainRule({ counter: { packets: 0, bytes: 0 } }),
      }]
      : [],
    {
      name: "concatenated maps",
      provider: "nf_tables (CONFIG_NF_TABLES)",
      commands: [
        add("map", { name: "verdicts", type: keyType, map: "verdict" }),
        ...plainRule({ vmap: { key, data: "@verdicts" } }),
      ],
    },
    {
      name: "dynamic sets",
      provider: "nf_tables (CONFIG_NF_TABLES)",
      commands: [
        add("set", { name: "seen", type: addressType, flags: ["timeout"], size: 16 }),
        ...plainRule({
          set: { op: "update", elem: { elem: { val: daddr, timeout: 1 } }, set: "@seen" },
        }),
      ],
    },
    {
      name: "header rewriting",
      provider: "nf_tables, outside a user namespace",
      optional: true,
      commands: plainRule({ mangle: { key: daddr, value: address } }),
    },
  ];
}
