import { runProgram } from "./programs.ts";
import { type KernelFiles, sysctlPath } from "./sysctl.ts";

/** A built-in module may have no folder in /sys/module, but its settings give it away. */
const SETTINGS: Record<string, string> = {
  nf_conntrack: "net.netfilter.nf_conntrack_max",
  br_netfilter: "net.bridge.bridge-nf-call-iptables",
};

export function kernelRelease(files: KernelFiles): string {
  return files.read(sysctlPath("kernel.osrelease")) ?? Deno.osRelease();
}

export function kernelTakesModules(files: KernelFiles): boolean {
  return files.exists("/proc/modules");
}

/** Those of `names` that are neither loaded nor known to be built in. */
export function absentModules(files: KernelFiles, names: readonly string[]): string[] {
  const unseen = names.filter((name) =>
    !files.exists(name in SETTINGS ? sysctlPath(SETTINGS[name]) : `/sys/module/${name}`)
  );
  if (!unseen.length) return [];
  const builtIn = files.read(`/lib/modules/${kernelRelease(files)}/modules.builtin`) ?? "";
  return unseen.filter((name) => !builtIn.includes(`/${name}.ko`));
}

/** Goes on past a module that fails, and resolves to modprobe's complaint if there was one. */
export async function loadModules(names: readonly string[]): Promise<string | undefined> {
  return (await runProgram("modprobe", ["-a", ...names])).failure;
}

/** Compares the leading numbers, so 1.0.10 is above 1.0.9 and a vendor's suffix is ignored. */
export function isAtLeast(version: string, minimum: string): boolean {
  const have = (/\d+(?:\.\d+)*/.exec(version)?.[0] ?? "0").split(".").map(Number);
  const gaps = minimum.split(".").map((part, i) => (have[i] ?? 0) - Number(part));
  return (gaps.find((gap) => gap !== 0) ?? 0) >= 0;
}
