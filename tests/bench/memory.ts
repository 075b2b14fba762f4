import { usageOf } from "../lab/usage.ts";

/** The kernel's unreclaimable memory. It is the whole machine's, so nothing else may run. */
export function kernelMib() {
  const lines = Deno.readTextFileSync("/proc/meminfo").matchAll(
    /(?:SUnreclaim|VmallocUsed):\s+(\d+)/g,
  );
  return lines.reduce((sum, [, kib]) => sum + kib / 1024, 0);
}

/** The peak memory of the proxy and its children during `action`, without and with the kernel's. */
export async function peakDuring(lab, action) {
  const before = kernelMib();
  const peak = { everMib: 0, withKernelMib: 0 };
  const sample = () => {
    try {
      const { mib, peakMib } = usageOf(lab.agent.pid);
      peak.everMib = Math.max(peak.everMib, mib, peakMib);
      peak.withKernelMib = Math.max(peak.withKernelMib, mib + Math.max(0, kernelMib() - before));
    } catch {
      // The action reports that the proxy has ended.
    }
  };
  const timer = setInterval(sample, 50);
  try {
    await action();
  } finally {
    clearInterval(timer);
  }
  sample();
  return peak;
}
