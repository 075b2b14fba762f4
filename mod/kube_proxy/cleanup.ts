/** `edgeproxy cleanup --kube-proxy`. It leaves edgeproxy's rules, so it is safe on a live node. */
import { counted } from "../../rules/diagnose/mod.ts";
import { FAMILIES, type Family } from "../../rules/model/mod.ts";
import { FAMILY_NUMBERS } from "../../rules/netlink/message.ts";
import { legacyTableNames, readLegacyTable } from "../linux/firewall/legacy_iptables.ts";
import { readForeignTable } from "../linux/firewall/nft_tables.ts";
import { hasTable } from "../linux/nftables/dump.ts";
import { nftables } from "../linux/nftables/writer.ts";
import { runProgram } from "../linux/programs.ts";
import { KernelFiles } from "../linux/sysctl.ts";
import { failure, type Finding } from "../log/finding.ts";
import { OperatorError } from "../log/mod.ts";
import { removal, removeTables } from "../setup/cleanup.ts";
import { planRemoval, type RemovalPlan } from "./cleanup_plan.ts";
import { hasIpvsInterface } from "./leftovers.ts";
import { IPTABLES_TABLES, IPVS_REMOVAL, NFTABLES_TABLE } from "./names.ts";

export async function removeKubeProxy(dryRun = false): Promise<Finding[]> {
  const findings = await removeTables(NFTABLES_TABLE, dryRun);
  for (const family of FAMILIES) {
    const legacyTables = legacyTableNames(new KernelFiles(), family);
    for (const table of IPTABLES_TABLES) {
      if (hasTable(family, table)) {
        const remove = (): Promise<RemovalPlan> => removeFromNft(family, table, dryRun);
        findings.push(...await tryRemoval(`${family}tables-nft`, table, remove, dryRun));
      }
      if (legacyTables.includes(table)) {
        const remove = (): Promise<RemovalPlan> => removeFromLegacy(family, table, dryRun);
        findings.push(...await tryRemoval(`${family}tables-legacy`, table, remove, dryRun));
      }
    }
  }
  if (!hasIpvsInterface()) return findings;
  return [...findings, {
    check: "ipvs",
    status: "warning",
    message: "kube-proxy's IPVS servers, interface and ipsets are still there",
    fix: "Remove them with these commands. The first clears other software's IPVS servers too",
    commands: IPVS_REMOVAL,
  }];
}

/** Returns a failure as a finding, so that the other tables are still cleaned. */
async function tryRemoval(
  check: string,
  table: string,
  remove: () => Promise<RemovalPlan>,
  dryRun: boolean,
): Promise<Finding[]> {
  try {
    const { chains, kept } = await remove();
    const count = counted(chains.length, "chain");
    return [
      ...chains.length ? [removal(check, `${count} from ${table}`, dryRun)] : [],
      ...[...kept].map(([chain, why]): Finding => (
        { check, status: "ok", message: `Kept ${chain}: ${why}` }
      )),
    ];
  } catch (error) {
    const finding = failure(check, error, "Make sure that kube-proxy has stopped, and try again");
    return [{ ...finding, message: `Left the ${table} table as it was: ${finding.message}` }];
  }
}

async function removeFromNft(
  family: Family,
  table: string,
  dryRun: boolean,
): Promise<RemovalPlan> {
  const plan = planRemoval(table, readForeignTable(FAMILY_NUMBERS[family], table), family);
  if (dryRun || !plan.chains.length) return plan;
  const chains = plan.chains.map((name) => ({ chain: { family, table, name } }));
  await nftables.apply([
    ...plan.jumps.map(({ chain, rule: { handle } }) => (
      { delete: { rule: { family, table, chain, handle: handle! } } }
    )),
    ...chains.map((chain) => ({ flush: chain })),
    ...chains.map((chain) => ({ delete: chain })),
  ]);
  return plan;
}

/** Uses the iptables-legacy programs, since they take the lock that other writers respect. */
async function removeFromLegacy(
  family: Family,
  table: string,
  dryRun: boolean,
): Promise<RemovalPlan> {
  const plan = planRemoval(table, readLegacyTable(family, table), family);
  if (dryRun || !plan.chains.length) return plan;
  const isJump = (line: string): boolean =>
    plan.jumps.some(({ chain, rule }) =>
      line.startsWith(`-A ${chain} `) &&
      line.endsWith(` -${rule.verdict === "goto" ? "g" : "j"} ${rule.target}`)
    );
  const saved = await legacyTool(`${family}tables-legacy-save`, ["-t", table]);
  const script = [
    `*${table}`,
    // In iptables-restore's input, declaring a chain empties it.
    ...plan.chains.map((chain) => `:${chain} - [0:0]`),
    ...saved.split("\n").filter(isJump).map((line) => line.replace("-A", "-D")),
    ...plan.chains.map((chain) => `-X ${chain}`),
    "COMMIT\n",
  ];
  await legacyTool(`${family}tables-legacy-restore`, ["--noflush", "--wait=10"], script.join("\n"));
  return plan;
}

async function legacyTool(name: string, args: string[], input?: string): Promise<string> {
  const result = await runProgram(name, args, input);
  if (!result.failure) return result.output;
  throw new OperatorError(result.failure, {
    fix: `Run this as root, with CAP_NET_RAW too, where ${name} is on PATH (package iptables)`,
  });
}
