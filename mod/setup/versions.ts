/** Checks the operating system, the kernel's version, and that nftables answers. */
import { nftables } from "../linux/nftables/writer.ts";
import { type Finding, reasonOf } from "../log/finding.ts";
import { OperatorError } from "../log/mod.ts";

const OLDEST_KERNEL = "5.13";

export function requireLinux(os: string = Deno.build.os): void {
  if (os === "linux") return;
  throw new OperatorError(`edgeproxy programs Linux's nftables, and this system is ${os}`, {
    fix: "Run it on a Linux node",
  });
}

export function checkKernelVersion(version: string, skip: boolean): Finding {
  const [check, found] = ["kernel", `Linux ${version}`];
  if (isAtLeast(version, OLDEST_KERNEL)) return { check, status: "ok", message: found };
  const message = `${found} is older than ${OLDEST_KERNEL}`;
  if (skip) return { check, status: "ok", message: `${message}; accepted by --skip-version-check` };
  const fix = "Upgrade it, or pass --skip-version-check if its vendor has backported nftables";
  return { check, status: "error", message, fix };
}

/** Sends nftables one request, which also makes the kernel load its module. */
export async function requireNftables(): Promise<void> {
  try {
    await nftables.foreignCommits();
  } catch (cause) {
    throw new OperatorError(`nftables does not answer (${reasonOf(cause)})`, {
      fix:
        "It needs the modules nf_tables and nfnetlink (CONFIG_NF_TABLES), and AF_NETLINK sockets",
      cause,
    });
  }
}

/**
 * Compares the leading numbers, so 1.0.10 is later than 1.0.9, and a vendor's suffix is ignored.
 */
export function isAtLeast(version: string, minimum: string): boolean {
  const have = (/\d+(?:\.\d+)*/.exec(version)?.[0] ?? "0").split(".").map(Number);
  const gaps = minimum.split(".").map((part, i) => (have[i] ?? 0) - Number(part));
  return (gaps.find((gap) => gap !== 0) ?? 0) >= 0;
}
