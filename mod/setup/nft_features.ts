/**
 * Tests that the kernel has each nftables feature that the ruleset needs. The test is a dry run, as
 * with `nft --check`, of the smallest ruleset that uses the feature.
 */
import { type Family, FAMILY_NAMES } from "../../rules/model/mod.ts";
import * as nft from "../../rules/nft/json.ts";
import { frontendKey } from "../../rules/nft/mod.ts";
import type { nftables } from "../linux/nftables/writer.ts";
import { type Finding, isError } from "../log/finding.ts";

/** This table appears only in dry runs, so it never exists. */
const TABLE = "edgeproxy-proof";

type RuleChecker = Pick<typeof nftables, "check">;

export interface FeatureCheck {
  readonly findings: Finding[];
  /** The families in which the kernel has every required feature. */
  readonly usable: Family[];
}

interface KernelFeature {
  readonly name: string;
  /** The module and kernel option that provide it. */
  readonly provider: string;
  /** Set for a feature that only session affinity needs. */
  readonly optional?: true;
  /** The commands depend on nothing but the table. */
  readonly commands: readonly nft.Command[];
}

/** The first entry creates the table. Each feature comes after those that it depends on. */
function featuresOf(family: Family, counting = false): KernelFeature[] {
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

/**
 * A family that fails gets only a warning, provided that another works and `isNeeded` is false for
 * it.
 */
export async function checkFeatures(
  checker: RuleChecker,
  families: readonly Family[],
  isNeeded: (family: Family) => boolean,
  counting = false,
): Promise<FeatureCheck> {
  const features = (family: Family): KernelFeature[] => featuresOf(family, counting);
  // Try everything in one dry run first, since each one waits for an RCU grace period.
  const allWork = await refusal(checker, families.flatMap(features)) === undefined;
  const results: { family: Family; faults: Finding[] }[] = [];
  for (const family of families) {
    const faults = allWork ? [] : await findFaults(checker, family, features(family));
    results.push({ family, faults });
  }
  const usable = results.filter(({ faults }) => !faults.some(isError)).map(({ family }) => family);
  const findings = results.flatMap(({ family, faults }): Finding[] => {
    if (usable.includes(family)) {
      return [supported(family, features(family), !faults.length), ...faults];
    }
    if (isNeeded(family) || !usable.length) return faults;
    const consequence = `${FAMILY_NAMES[family]} Services will not be served`;
    return faults.map((fault) => ({
      ...fault,
      status: "warning",
      message: `${fault.message}; ${consequence}`,
    }));
  });
  return { findings, usable };
}

async function findFaults(
  checker: RuleChecker,
  family: Family,
  all: KernelFeature[],
): Promise<Finding[]> {
  const [table, ...features] = all;
  const required = features.filter(({ optional }) => !optional);
  const onlyOptionalFail = await refusal(checker, [table, ...required]) === undefined;
  const suspects = onlyOptionalFail
    ? features.filter(({ optional }) => optional)
    : [table, ...features];
  const faults: Finding[] = [];
  for (const feature of suspects) {
    const reason = await refusal(checker, [table, feature]);
    if (reason === undefined) continue;
    faults.push(missing(family, feature, reason));
    if (feature === table) break;
  }
  return faults;
}

async function refusal(
  checker: RuleChecker,
  features: KernelFeature[],
): Promise<string | undefined> {
  const commands = [...new Set(features)].flatMap(({ commands }) => commands);
  return (await checker.check(commands))?.reason;
}

function supported(family: Family, features: KernelFeature[], whole: boolean): Finding {
  const names = features.filter(({ optional }) => whole || !optional);
  const message = `${FAMILY_NAMES[family]}: the kernel supports ${names.length} nftables features`;
  return { check: "features", status: "ok", message };
}

function missing(
  family: Family,
  { name, provider, optional }: KernelFeature,
  reason: string,
): Finding {
  const message = `${FAMILY_NAMES[family]}: the kernel refuses ${name} (${reason})`;
  if (optional) {
    const fix = `ClientIP session affinity needs ${provider}; everything else works without it`;
    return { check: "features", status: "warning", message, fix };
  }
  const fix = `It needs ${provider}: install that, or boot a kernel that has it`;
  return { check: "features", status: "error", message, fix };
}
