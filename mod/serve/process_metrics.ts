/** The standard process_ metrics. prom-client's own would start timers that run while idle. */
import { type MetricFamily, single } from "./instruments.ts";

/** The unit of times in /proc, whatever the kernel's own rate. */
const TICKS_PER_SECOND = 100;

export function processMetrics(): MetricFamily[] {
  // Numbered as in proc_pid_stat(5). The second field is a name, and may hold spaces.
  const stat = Deno.readTextFileSync("/proc/self/stat").replace(/^.*\) /s, "").split(" ");
  const field = (number: number): number => Number(stat[number - 3]);
  const maxFds = /^Max open files +(\d+)/m.exec(Deno.readTextFileSync("/proc/self/limits"))?.[1];
  const figures: [name: string, help: string, value: number][] = [
    ["cpu_seconds_total", "CPU time used.", (field(14) + field(15)) / TICKS_PER_SECOND],
    ["resident_memory_bytes", "Resident memory.", Deno.memoryUsage().rss],
    ["virtual_memory_bytes", "Virtual memory.", field(23)],
    ["start_time_seconds", "When the process started.", performance.timeOrigin / 1000],
    ["open_fds", "Open file descriptors.", [...Deno.readDirSync("/proc/self/fd")].length],
    ["max_fds", "The limit on file descriptors.", Number(maxFds ?? Infinity)],
  ];
  return figures.map(([name, help, value]) => ({
    name: `process_${name}`,
    type: name.endsWith("_total") ? "counter" : "gauge",
    help,
    values: single(value),
  }));
}
