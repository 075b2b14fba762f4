/** Runs the real kube-proxy on node-a, in each of its modes and iptables back ends. */
import { Agent, kubeBinary, must, until } from "../lab/mod.ts";

export const KUBE_PROXY_MODES = [
  { name: "nftables", mode: "nftables", backEnd: "nft" },
  { name: "iptables-nft", mode: "iptables", backEnd: "nft" },
  { name: "iptables-legacy", mode: "iptables", backEnd: "legacy" },
];

/** Returns a PATH that selects an iptables back end, since kube-proxy uses whichever it finds. */
export async function pathWith(lab, backEnd) {
  const folder = `${lab.directory}/bin`;
  Deno.mkdirSync(folder);
  const program = (await must(["sh", "-c", `command -v xtables-${backEnd}-multi`])).trim();
  for (const name of ["iptables", "ip6tables"]) {
    for (const suffix of ["", "-save", "-restore"]) {
      Deno.symlinkSync(program, `${folder}/${name}${suffix}`);
    }
  }
  return `${folder}:${Deno.env.get("PATH")}`;
}

export async function listKubeProxyRules(lab, mode, env) {
  const listing = mode === "nftables"
    ? "nft list table ip kube-proxy; nft list table ip6 kube-proxy"
    : "iptables-save; ip6tables-save";
  return (await lab.trySh("node-a", listing, { env })).stdout;
}

/** Returns a kube-proxy that is not yet started. It has its own ports, to run beside the agent. */
export async function kubeProxyIn(lab, { mode, backEnd }) {
  const process = new Agent("node-a", `${lab.directory}/kube-proxy`, {
    kubeconfig: lab.api.kubeconfig,
  });
  const env = { PATH: await pathWith(lab, backEnd) };
  const config = {
    mode,
    healthzBindAddress: "127.0.0.1:20256",
    metricsBindAddress: "127.0.0.1:20249",
  };
  const rules = () => listKubeProxyRules(lab, mode, env);
  return {
    start: () => process.start({ command: [kubeBinary("kube-proxy")], config, env, wait: false }),
    stop: () => process.stop("SIGKILL"),
    /** Waits until its rules have all of these addresses. */
    has: (...addresses) =>
      until(rules, (text) => addresses.every((each) => text.includes(each)), { withinMs: 60_000 }),
    [Symbol.asyncDispose]: () => process.stop("SIGKILL"),
  };
}
