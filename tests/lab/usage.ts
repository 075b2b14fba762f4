/** What a process and its descendants use. */
const { symbols: libc } = Deno.dlopen("libc.so.6", {
  clock_getcpuclockid: { parameters: ["i32", "buffer"], result: "i32" },
  clock_gettime: { parameters: ["i32", "buffer"], result: "i32" },
});
const MS_PER_TICK = 10;

function readProcess(pid) {
  try {
    const status = Deno.readTextFileSync(`/proc/${pid}/status`);
    const stat = Deno.readTextFileSync(`/proc/${pid}/stat`).split(") ").at(-1).split(" ");
    const mib = (field) => Number(status.match(`${field}:\\s+(\\d+)`)?.[1] ?? 0) / 1024;
    const endedChildrenMs = (Number(stat[13]) + Number(stat[14])) * MS_PER_TICK;
    return {
      pid,
      parent: Number(stat[1]),
      endedChildrenMs,
      mib: mib("VmRSS"),
      anonymousMib: mib("RssAnon"),
      peakMib: mib("VmHWM"),
      majorFaults: Number(stat[9]) + Number(stat[10]),
    };
  } catch {
    return []; // It has just ended.
  }
}

/** From the process's own clock, since /proc counts in steps of 10 ms. */
function ownCpuMs(pid) {
  const [clock, time] = [new Int32Array(1), new BigInt64Array(2)];
  if (libc.clock_getcpuclockid(pid, clock) || libc.clock_gettime(clock[0], time)) return 0;
  return Number(time[0]) * 1000 + Number(time[1]) / 1e6;
}

/** `mib` is resident memory. `peakMib` is the highest peak of any process that is still running. */
export function usageOf(pid) {
  const all = [...Deno.readDirSync("/proc")].map(({ name }) => Number(name)).filter(Boolean)
    .flatMap(readProcess);
  const tree = all.filter((each) => each.pid === pid);
  for (const member of tree) tree.push(...all.filter(({ parent }) => parent === member.pid));
  if (tree.length === 0) throw new Error(`Process ${pid} has ended`);
  const sum = (of) => tree.reduce((total, each) => total + of(each), 0);
  return {
    cpuMs: sum((each) => ownCpuMs(each.pid) + each.endedChildrenMs),
    mib: sum((each) => each.mib),
    anonymousMib: sum((each) => each.anonymousMib),
    majorFaults: sum((each) => each.majorFaults),
    peakMib: Math.max(...tree.map((each) => each.peakMib)),
  };
}

/** What each open descriptor refers to. */
export function descriptorsOf(pid) {
  return [...Deno.readDirSync(`/proc/${pid}/fd`)].flatMap(({ name }) => {
    try {
      return Deno.readLinkSync(`/proc/${pid}/fd/${name}`);
    } catch {
      return []; // It has just been closed.
    }
  });
}

export const ownDescriptorCount = () => [...Deno.readDirSync("/proc/self/fd")].length;
