/**
 * Gives each part its own cgroups, so that all that systemd and the kubelet create can be removed.
 */
import { existsSync } from "node:fs";
import { must } from "../lab/shell.ts";
import { until } from "../lab/until.ts";

const TOP = "/sys/fs/cgroup";
const UNIFIED_ONLY = existsSync(`${TOP}/cgroup.controllers`);

/** Returns this process's cgroup in each mounted hierarchy, and how that hierarchy is mounted. */
function hierarchies() {
  // Under version 2, a cgroup that contains processes cannot delegate controllers.
  if (UNIFIED_ONLY) return [{ mountPoint: TOP, own: TOP, type: "cgroup2", options: "rw" }];
  return Deno.readTextFileSync("/proc/self/cgroup").trim().split("\n").map((line) => {
    const [, controllers, path] = line.split(":");
    const mountPoint = `${TOP}/${controllers.replace("name=", "") || "unified"}`;
    const type = controllers ? "cgroup" : "cgroup2";
    return { mountPoint, own: mountPoint + path, type, options: controllers || "rw" };
  }).filter(({ own }) => existsSync(own));
}

export function makeCgroups(name) {
  const mounted = hierarchies();
  const groups = mounted.map(({ own }) => `${own}/edgeproxy-ship-${Deno.pid}-${name}`);
  for (const group of groups) {
    Deno.mkdirSync(group);
    // A new version 1 cpuset is empty, and takes no process.
    for (const file of UNIFIED_ONLY ? [] : ["cpuset.cpus", "cpuset.mems"]) {
      if (!existsSync(`${group}/${file}`)) continue;
      Deno.writeTextFileSync(`${group}/${file}`, Deno.readTextFileSync(`${group}/../${file}`));
    }
  }
  const join = groups.map((group) => `echo $$ >'${group}/cgroup.procs'`);
  const remount = [
    `mount -t tmpfs tmpfs ${TOP}`,
    ...mounted.map(({ mountPoint, type, options }) =>
      `mkdir -p ${mountPoint}; mount -t ${type} -o ${options} none ${mountPoint}`
    ),
    ...UNIFIED_ONLY ? [`mkdir ${TOP}/tests; echo $$ >${TOP}/tests/cgroup.procs`] : [],
  ];
  const before = (lines) => ["sh", "-ec", [...lines, 'exec "$@"'].join("\n"), "sh"];
  return {
    /** Wraps `argv` so that it sees these cgroups as the machine's only ones. */
    confined: (argv) => [
      ...before(join),
      ...["unshare", "--cgroup", "--mount", "--uts", "--ipc"],
      ...before(remount),
      ...argv,
    ],
    /** A cgroup is busy until the kernel has ended its last process. */
    remove: () =>
      until(
        async () => {
          const left = groups.filter((group) => existsSync(group));
          if (left.length) await must(["find", ...left, "-depth", "-type", "d", "-delete"]);
          return true;
        },
        true,
        { what: "Removing the cgroups", withinMs: 60_000, everyMs: 500 },
      ),
  };
}
