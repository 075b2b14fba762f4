import { listTablesWithNewerSets } from "../../kernel/nftables/dump.ts";
import type { Libnftables } from "../../kernel/nftables/libnftables.ts";
import { readsNewerSets } from "../../kernel/nftables/notes.ts";
import { isAtLeast } from "../../kernel/version.ts";
import { OperatorError } from "../../log/mod.ts";
import { type Finding, reasonOf } from "../finding.ts";

const MINIMUM = { kernel: "5.13", libnftables: "1.0.1" } as const;

export function requireLinux(os: string = Deno.build.os): void {
  if (os === "linux") return;
  throw new OperatorError(`edgeproxy programs Linux's nftables, and this system is ${os}`, {
    mend: "Run it on a Linux node",
  });
}

export function checkVersion(check: keyof typeof MINIMUM, version: string, skip: boolean): Finding {
  const found = `${check === "kernel" ? "Linux" : check} ${version}`;
  if (isAtLeast(version, MINIMUM[check])) return { check, status: "ok", message: found };
  const message = `${found} is older than ${MINIMUM[check]}`;
  if (skip) return { check, status: "ok", message: `${message}; accepted by --skip-version-check` };
  const mend = "Upgrade it, or pass --skip-version-check if its vendor has backported nftables";
  return { check, status: "error", message, mend };
}

/** An older library takes a set's `stmt` without a word, and drops it. */
export function checkCounters(version: string, wanted: boolean): Finding[] {
  if (!wanted || isAtLeast(version, "1.0.6")) return [];
  return [{
    check: "libnftables",
    status: "warning",
    message: `libnftables ${version} cannot make counters, so no connections are counted`,
    mend: "Upgrade it to 1.0.6 or later, or use the container image, or drop --service-counters",
  }];
}

/** Such a library crashes in any load. Vendors mend it under the same number, so it only warns. */
export function checkNewerSets(
  version: string,
  skip: boolean,
  listTables: () => string[] = listTablesWithNewerSets,
): Finding[] {
  const tables = readsNewerSets(version) || skip ? [] : listTables();
  if (!tables.length) return [];
  return [{
    check: "libnftables",
    status: "warning",
    message: `libnftables ${version} crashes on sets that 1.1.2 or later has made, and there are ` +
      `some in table ${tables.map((name) => JSON.stringify(name)).join(", ")}`,
    mend: "Upgrade it to 1.1.4 or later, or use the container image. " +
      "If `nft list ruleset` works here, its vendor has mended it: pass --skip-version-check",
  }];
}

/** The library gives its version only in a listing, so this also proves JSON and nf_tables. */
export async function libraryVersion(nft: Pick<Libnftables, "version">): Promise<string> {
  try {
    return await nft.version();
  } catch (cause) {
    if (cause instanceof OperatorError) throw cause;
    throw new OperatorError(`nftables does not answer (${reasonOf(cause)})`, {
      mend: "It needs the module nf_tables (CONFIG_NF_TABLES), and libnftables built with JSON",
      cause,
    });
  }
}
