/** The two ways to run a script on a container or VM, from one that runs it. */
export function machine(trySh) {
  return {
    /** `{ code, output }` of a script that may fail. */
    trySh,
    /** The trimmed output of a script that must succeed. */
    async sh(script) {
      const { code, output } = await trySh(script);
      if (code !== 0) throw new Error(`${script}\nexit status ${code}\n${output}`);
      return output.trim();
    },
  };
}

/** Every configuration here leaves the conntrack table's size, which is the whole machine's. */
export function configuration(fields = {}) {
  return JSON.stringify({
    apiVersion: "kubeproxy.config.k8s.io/v1alpha1",
    kind: "KubeProxyConfiguration",
    mode: "nftables",
    conntrack: { maxPerCore: 0 },
    ...fields,
  });
}

export function manifestOf(objects) {
  return JSON.stringify({ apiVersion: "v1", kind: "List", items: objects.flat(Infinity) });
}

/** In /proc/PID/status, the mask of CAP_NET_ADMIN alone. */
export const ONLY_NET_ADMIN = "0000000000001000";

export function statusField(status, name) {
  return status.match(new RegExp(`^${name}:\\s+(\\S+)`, "m"))[1];
}

export const PATIENTLY = { withinMs: 120_000, everyMs: 200 };
