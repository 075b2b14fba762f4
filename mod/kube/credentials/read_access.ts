/** Finds the access to the cluster: in a kubeconfig, or else in the pod's service account. */
import { attempt } from "../../async/mod.ts";
import type { ClusterSettings } from "../../config/settings.ts";
import { configError } from "../../log/mod.ts";
import type { Access } from "./access.ts";
import { readKubeconfig, serverUrl } from "./kubeconfig.ts";

const SERVICE_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount";

/** Throws an OperatorError of status 2. Reads no file but the kubeconfig. */
export function readAccess({ kubeconfig, master, apiServers }: ClusterSettings): Access {
  const given = apiServers.length
    ? apiServers.map((server) => serverUrl(server, "--api-servers"))
    : master
    ? [serverUrl(master, "--master")]
    : undefined;
  return kubeconfig ? readKubeconfig(kubeconfig, given) : podAccess(given);
}

function podAccess(given: readonly string[] | undefined): Access {
  const account = {
    authority: { path: `${SERVICE_ACCOUNT}/ca.crt` },
    token: { path: `${SERVICE_ACCOUNT}/token` },
  };
  if (given) return { servers: given, ...attempt(() => Deno.statSync(SERVICE_ACCOUNT)) && account };

  const host = Deno.env.get("KUBERNETES_SERVICE_HOST");
  if (!host) {
    throw configError(
      "No cluster is named, and this is not a pod",
      "Give --kubeconfig (clientConnection.kubeconfig in the configuration file), " +
        "or --manifests to run without a cluster",
    );
  }
  const port = Deno.env.get("KUBERNETES_SERVICE_PORT") || "443";
  const server = `https://${host.includes(":") ? `[${host}]` : host}:${port}`;
  return { servers: [serverUrl(server, "$KUBERNETES_SERVICE_HOST")], ...account };
}
