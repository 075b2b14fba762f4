import type { ConntrackSettings } from "../config/settings.ts";
import type { KernelFiles } from "../linux/sysctl.ts";
import { type Finding, needsAttention } from "../log/finding.ts";
import { type Mode, type Tunable, tune } from "./tunables.ts";

/** Of the computed size, as in kube-proxy: on many cores the table would take gigabytes. */
const LARGEST_SCALED_LIMIT = 1024 * 1024;

export function tuneConntrack(
  files: KernelFiles,
  settings: ConntrackSettings,
  mode: Mode,
): Finding[] {
  const findings: Finding[] = [];
  for (const tunable of conntrackTunables(files, settings)) {
    // Where the limit is refused, this is a guest's namespace, and the hash size is not ours either.
    if (tunable.writeTo && mode === "apply" && findings.some(needsAttention)) continue;
    findings.push(tune(files, tunable, mode));
  }
  return findings;
}

/** The values that kube-proxy sets. Zero leaves the kernel's. */
function conntrackTunables(files: KernelFiles, settings: ConntrackSettings): Tunable[] {
  const scaled = settings.maxPerCore * countCores(files);
  const limit = scaled && Math.max(Math.min(scaled, LARGEST_SCALED_LIMIT), settings.min);
  const tunable = (suffix: string, value: number): Tunable => ({
    check: "conntrack",
    name: `net.netfilter.nf_conntrack_${suffix}`,
    value,
  });
  return [
    { ...tunable("max", limit), orMore: true },
    {
      ...tunable("buckets", Math.floor(limit / 4)),
      orMore: true,
      // Only root can read the parameter, and only the first namespace can write the sysctl.
      writeTo: "/sys/module/nf_conntrack/parameters/hashsize",
    },
    tunable("tcp_timeout_established", settings.tcpEstablishedSeconds),
    tunable("tcp_timeout_close_wait", settings.tcpCloseWaitSeconds),
    tunable("tcp_be_liberal", Number(settings.tcpBeLiberal)),
    tunable("udp_timeout", settings.udpSeconds),
    tunable("udp_timeout_stream", settings.udpStreamSeconds),
  ].filter(({ value }) => value > 0);
}

/** The machine's cores, since the table is the machine's: a container may be pinned to fewer. */
function countCores(files: KernelFiles): number {
  const online = files.read("/sys/devices/system/cpu/online");
  if (!online) return navigator.hardwareConcurrency;
  return online.split(",").reduce((count, range) => {
    const [first, last = first] = range.split("-").map(Number);
    return count + last - first + 1;
  }, 0);
}
