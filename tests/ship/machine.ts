/** Helpers for tests that configure and drive a container or a VM. */
import { dirname } from "node:path";

/** Adds `sh` to a function that runs a script in a container or a VM. */
export function machine(trySh) {
  return {
    /** Resolves to `{ code, output }`, for a script that may fail. */
    trySh,
    /** Resolves to the trimmed output, and throws if the script fails. */
    async sh(script) {
      const { code, output } = await trySh(script);
      if (code !== 0) throw new Error(`${script}\nexit status ${code}\n${output}`);
      return output.trim();
    },
  };
}

/**
 * Returns a configuration that leaves the conntrack table's size alone, since the whole machine
 * shares it.
 */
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

export function writeIn(root, path, text, mode = 0o644) {
  Deno.mkdirSync(dirname(root + path), { recursive: true });
  Deno.writeTextFileSync(root + path, text, { mode });
}

/** Gives a root filesystem /etc/edgeproxy/kubeconfig, which only root can read. */
export async function addKubeconfig(root, api, folder = "/etc/edgeproxy") {
  const { certFile, keyFile } = await api.clientCertificate();
  const data = (file) => Deno.readFileSync(file).toBase64();
  const source = api.writeKubeconfig("inlined", {
    cluster: { "certificate-authority": undefined, "certificate-authority-data": data(api.caFile) },
    user: { "client-certificate-data": data(certFile), "client-key-data": data(keyFile) },
  });
  writeIn(root, `${folder}/kubeconfig`, Deno.readTextFileSync(source), 0o600);
}

/** A `Deno.test` for steps that build on each other, which prints `evidence()` if one fails. */
export function stepsWith(evidence) {
  return (name, body) =>
    Deno.test(name, { sanitizeOps: false, sanitizeResources: false }, async () => {
      try {
        await body();
      } catch (error) {
        console.log(await evidence());
        throw error;
      }
    });
}

export const journalOf = (node) => async () =>
  (await node.trySh("journalctl --no-pager -n 40 -u 'edgeproxy*'")).output;
