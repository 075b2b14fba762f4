/** Finds out which kernel modules are present, and loads the others. */
import { runProgram } from "./programs.ts";
import { type KernelFiles, sysctlPath } from "./sysctl.ts";

/** A built-in module may have no folder in /sys/module, so these are detected by a sysctl. */
const MODULE_SYSCTLS: Record<string, string> = {
  nf_conntrack: "net.netfilter.nf_conntrack_max",
  br_netfilter: "net.bridge.bridge-nf-call-iptables",
};

export function kernelRelease(files: KernelFiles): string {
  return files.read(sysctlPath("kernel.osrelease")) ?? Deno.osRelease();
}

export function kernelTakesModules(files: KernelFiles): boolean {
  return files.exists("/proc/modules");
}

/** Returns the modules in `names` that are neither loaded nor known to be built in. */
export function absentModules(files: KernelFiles, names: readonly string[]): string[] {
  const unseen = names.filter((name) =>
    !files.exists(name in MODULE_SYSCTLS ? sysctlPath(MODULE_SYSCTLS[name]) : `/sys/module/${name}`)
  );
  if (!unseen.length) return [];
  const builtIn = files.read(`/lib/modules/${kernelRelease(files)}/modules.builtin`) ?? "";
  return unseen.filter((name) => !builtIn.includes(`/${name}.ko`));
}

/** Loads every module that it can. Resolves to modprobe's error message, if there is one. */
export async function loadModules(names: readonly string[]): Promise<string | undefined> {
  return (await runProgram("modprobe", ["-a", ...names])).failure;
}
