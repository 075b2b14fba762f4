/** Sets conntrack's table size and timeouts, as kube-proxy does. */
import type { ConntrackSettings } from "../config/settings.ts";
import type { KernelFiles } from "../linux/sysctl.ts";
import { type Finding, needsAttention } from "../log/finding.ts";
import { type Mode, type Tunable, tune } from "./tunables.ts";

/** kube-proxy caps the per-core size too, since on many cores the table would take gigabytes. */
const MAX_SCALED_LIMIT = 1024 * 1024;

export function tuneConntrack(
  files: KernelFiles,
  settings: ConntrackSettings,
  mode: Mode,
): Finding[] {
  const findings: Finding[] = [];
  for (const tunable of conntrackTunables(files, settings)) {
    // If the limit was refused, this is a container's network namespace. The hash size applies to
    // the whole machine, so leave it alone too.
    if (tunable.writeTo && mode === "apply" && findings.some(needsAttention)) continue;
    findings.push(tune(files, tunable, mode));
  }
  return findings;
}

/** A value of zero leaves the kernel's own setting. */
function conntrackTunables(files: KernelFiles, settings: ConntrackSettings): Tunable[] {
  const scaled = settings.maxPerCore * countCores(files);
  const limit = scaled && Math.max(Math.min(scaled, MAX_SCALED_LIMIT), settings.min);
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
      // Read the sysctl but write the module parameter. Only root can read the parameter, and only
      // the initial network namespace can write the sysctl.
      writeTo: "/sys/module/nf_conntrack/parameters/hashsize",
    },
    tunable("tcp_timeout_established", settings.tcpEstablishedSeconds),
    tunable("tcp_timeout_close_wait", settings.tcpCloseWaitSeconds),
    tunable("tcp_be_liberal", Number(settings.tcpBeLiberal)),
    tunable("udp_timeout", settings.udpSeconds),
    tunable("udp_timeout_stream", settings.udpStreamSeconds),
  ].filter(({ value }) => value > 0);
}

/** Counts the machine's cores, since the table is machine-wide. A container may see fewer. */
function countCores(files: KernelFiles): number {
  const online = files.read("/sys/devices/system/cpu/online");
  if (!online) return navigator.hardwareConcurrency;
  return online.split(",").reduce((count, range) => {
    const [first, last = first] = range.split("-").map(Number);
    return count + last - first + 1;
  }, 0);
}
