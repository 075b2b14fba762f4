import { kubeBinary } from "../lab/mod.ts";
import { which } from "../lab/shell.ts";

/** A folder in which `iptables` and its kin are the legacy ones, whatever the machine prefers. */
function legacyPrograms() {
  const folder = Deno.makeTempDirSync();
  for (const family of ["iptables", "ip6tables"]) {
    for (const verb of ["", "-save", "-restore"]) {
      Deno.symlinkSync(which(`${family}-legacy${verb}`), `${folder}/${family}${verb}`);
    }
  }
  return folder;
}

function kubeProxy(peer) {
  const mode = peer === "nftables" ? "nftables" : "iptables";
  return {
    name: `kube-proxy ${peer}`,
    command: [kubeBinary("kube-proxy")],
    // Without its rate limit, so that its figures are its best.
    config: { mode, [mode]: { minSyncPeriod: "1ms" } },
    env: mode === "iptables" ? { PATH: `${legacyPrograms()}:${Deno.env.get("PATH")}` } : {},
  };
}

/** Each has a name, and the options that start it in the lab. */
export const proxies = (peers) => [{ name: "edgeproxy" }, ...peers.map(kubeProxy)];
