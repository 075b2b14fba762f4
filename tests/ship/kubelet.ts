/** Runs a real kubelet and containerd on the lab's node-a, with a scheduler and controllers. */
import { address, enter, kubeBinary, must, until } from "../lab/mod.ts";
import { signal, spawnLogged } from "../lab/shell.ts";
import { artifacts } from "./artifacts.ts";
import { startControllers } from "./controllers.ts";
import { PAUSE_IMAGE } from "./image.ts";
import { PATIENTLY, writeIn } from "./machine.ts";

/** The kubelet sets these for the whole machine, unless it finds them set. */
const KUBELET_SYSCTLS = {
  "vm/overcommit_memory": 1,
  "vm/panic_on_oom": 0,
  "kernel/panic": 10,
  "kernel/panic_on_oops": 1,
  "kernel/keys/root_maxkeys": 1000000,
  "kernel/keys/root_maxbytes": 25000000,
};

const BOOT_ID = "/proc/sys/kernel/random/boot_id";

/** In this test file's mount namespace, hides all that a kubelet or a host path would write. */
function protectMachine(bootIdFile, hasOwnVarRun) {
  const masks = Object.entries(KUBELET_SYSCTLS).map(([name, value], i) =>
    `echo ${value} >mask${i}; mount --bind mask${i} /proc/sys/${name}`
  );
  const script = `
    mount --bind /proc/sys /proc/sys; mount -o remount,bind,ro /proc/sys
    ${masks.join("\n")}
    mount --bind ${bootIdFile} ${BOOT_ID}
    for folder in /etc /usr/lib /var; do
      mkdir -p upper$folder work$folder
      mount -t overlay -o lowerdir=$folder,upperdir=$PWD/upper$folder,workdir=$PWD/work$folder none $folder
    done
    for folder in /var/lib /var/log; do mount -t tmpfs tmpfs $folder; done
    ${hasOwnVarRun ? "rm /var/run; mkdir /var/run; mount -t tmpfs tmpfs /var/run" : ""}
    rm -rf /etc/cni /etc/edgeproxy
    mount --make-rshared /`;
  return must(["sh", "-ec", script], { cwd: Deno.makeTempDirSync() });
}

function containerdConfig(folder) {
  return `version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "${PAUSE_IMAGE}"
restrict_oom_score_adj = true
disable_apparmor = true
[plugins."io.containerd.grpc.v1.cri".cni]
conf_dir = "${folder}/cni"
bin_dir = "/usr/lib/cni"
`;
}

/** This range avoids the lab's own pods. */
const POD_NETWORK = {
  cniVersion: "1.0.0",
  name: "pods",
  plugins: [{
    type: "ptp",
    ipam: { type: "pinned", subnet: "10.244.9.0/24", routes: [{ dst: "0.0.0.0/0" }] },
  }],
};

/** Wraps host-local. If a file has the pod's name, the pod gets the address in it, once. */
const pinnedIpam = (folder) =>
  `#!/bin/sh
name=\${CNI_ARGS#*K8S_POD_NAME=}
file=${folder}/\${name%%;*}
if [ $CNI_COMMAND = ADD ] && [ -f $file ]; then CNI_ARGS="$CNI_ARGS;IP=$(cat $file)"; rm $file; fi
exec /usr/lib/cni/host-local
`;

/** A container has a /proc of its own, and only a hook may mount over the boot id in it. */
function runcWithBootId(runc, file) {
  const mount = { path: "/bin/mount", args: ["mount", "-n", "--bind", file, `.${BOOT_ID}`] };
  const hooks = JSON.stringify({ createContainer: [mount] });
  return `#!/bin/sh
case " $* " in *" create "*) sed -i '1s|^{|{"hooks":${hooks},|' config.json ;; esac
exec ${runc} "$@"
`;
}

async function kubeletConfig(folder) {
  return JSON.stringify({
    apiVersion: "kubelet.config.k8s.io/v1beta1",
    kind: "KubeletConfiguration",
    containerRuntimeEndpoint: "unix:///run/containerd/containerd.sock",
    staticPodPath: `${folder}/static`,
    volumePluginDir: `${folder}/plugins`,
    fileCheckFrequency: "1s",
    resolvConf: "",
    failSwapOn: false,
    oomScoreAdj: 0,
    maxOpenFiles: Number(await must(["sh", "-c", "ulimit -Hn"])),
    makeIPTablesUtilChains: false,
    protectKernelDefaults: true,
    imageGCHighThresholdPercent: 100,
    evictionHard: { "memory.available": "10Mi" },
    authentication: { anonymous: { enabled: true }, webhook: { enabled: false } },
    authorization: { mode: "AlwaysAllow" },
  });
}

export const ctr = (...args) => must(["ctr", "--namespace=k8s.io", ...args]);

/**
 * Everything that this starts ends with the test file's namespaces. With `hasOwnVarRun`, /var/run
 * is not a link to /run, as on some Talos nodes.
 */
export async function startKubelet(api, kubeconfig, { hasOwnVarRun = false } = {}) {
  const folder = Deno.makeTempDirSync();
  const newBootId = () => Deno.writeTextFileSync(`${folder}/boot_id`, `${crypto.randomUUID()}\n`);
  newBootId();
  await protectMachine(`${folder}/boot_id`, hasOwnVarRun);
  const env = { PATH: `${folder}/bin:${Deno.env.get("PATH")}` };
  const start = (name, argv) => spawnLogged(argv, `${folder}/${name}.log`, { env });
  for (const name of ["bin", "cni", "pins", "static"]) Deno.mkdirSync(`${folder}/${name}`);
  const runc = (await must(["sh", "-c", "command -v runc"])).trim();
  writeIn(folder, "/bin/runc", runcWithBootId(runc, `${folder}/boot_id`), 0o755);
  writeIn("/usr/lib/cni", "/pinned", pinnedIpam(`${folder}/pins`), 0o755);
  Deno.writeTextFileSync(`${folder}/containerd.toml`, containerdConfig(folder));
  Deno.writeTextFileSync(`${folder}/cni/pods.conflist`, JSON.stringify(POD_NETWORK));
  Deno.writeTextFileSync(`${folder}/kubelet.json`, await kubeletConfig(folder));

  startControllers(api, kubeconfig, [
    ...["daemonset", "deployment", "replicaset", "serviceaccount", "root-ca-cert-publisher"],
    ...["garbagecollector", "endpointslice"],
  ]);
  start("containerd", [...enter("node-a"), "containerd", `--config=${folder}/containerd.toml`]);
  await until(() => ctr("version"), /Server/, PATIENTLY);
  const { dist, image } = artifacts();
  for (const archive of [image, `${dist}/pause.tar`]) await ctr("images", "import", archive);
  const launch = () =>
    start("kubelet", [
      ...[...enter("node-a"), kubeBinary("kubelet"), `--config=${folder}/kubelet.json`],
      ...[`--kubeconfig=${kubeconfig}`, "--hostname-override=node-a"],
      `--node-ip=${address("node-a")}`,
    ]);
  let kubelet = launch();

  /** Ends every container, and takes away what the node kept only in memory. */
  async function cutPower() {
    const tasks = async () => (await ctr("tasks", "list", "--quiet")).split("\n").filter(Boolean);
    // The container that shares a killed sandbox may be gone before its turn.
    for (const id of await tasks()) await ctr("tasks", "kill", "-s", "KILL", id).catch(() => {});
    await until(tasks, [], PATIENTLY);
    // A namespace lingers while it has sockets, and its link would keep the route to its address.
    const script = `nft flush ruleset; conntrack -F
      for link in $(ip -o link | grep -o ' veth[0-9a-f]*@' | tr -d @); do ip link delete $link; done
      for path in /var/run/netns/cni-*; do [ ! -e $path ] || { umount -l $path; rm $path; }; done
      rm -rf /run/edgeproxy/* /var/lib/cni/networks/pods/10.*`;
    await must([...enter("node-a"), "sh", "-ec", script]);
    newBootId();
  }

  return {
    staticPods: `${folder}/static`,
    /** The pod's next sandbox gets this address. */
    pinAddress: (pod, address) => Deno.writeTextFileSync(`${folder}/pins/${pod}`, address),
    /** Simulates a power failure. With no API server, the new kubelet starts only static pods. */
    async reboot() {
      signal(kubelet, "SIGKILL");
      await kubelet.status;
      await cutPower();
      kubelet = launch();
    },
    /** Like `reboot`, but the kubelet remembers its pods, as it does with an edge stack's cache. */
    async rebootWithCache(whileDown) {
      signal(kubelet, "SIGSTOP");
      await cutPower();
      await whileDown();
      signal(kubelet, "SIGCONT");
    },
    log: () => Deno.readTextFileSync(`${folder}/kubelet.log`).slice(-4000),
  };
}
