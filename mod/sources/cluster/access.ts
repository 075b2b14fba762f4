/** Where the API server is and how to sign in: a kubeconfig, or the pod's service account. */
import type { ClusterSettings } from "../../config/settings.ts";
import { OperatorError } from "../../log/operator_error.ts";
import { readKubeconfig, serverUrl } from "./kubeconfig.ts";

const SERVICE_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount";

/** A file is read anew for each use, since it may rotate. */
export type Material = { readonly text: string } | { readonly path: string };

export interface ExecPlugin {
  readonly apiVersion: string;
  readonly command: string;
  readonly args: readonly string[];
  readonly env: Readonly<Record<string, string>>;
  readonly installHint?: string;
  /** The cluster's details, for a plugin that asks for them. */
  readonly clusterInfo?: Readonly<Record<string, unknown>>;
}

export interface Access {
  /** URLs with no trailing slash, in the order to try them. */
  readonly servers: readonly string[];
  readonly authority?: Material;
  readonly serverName?: string;
  readonly insecure?: boolean;
  readonly proxyUrl?: string;
  readonly uncompressed?: boolean;
  readonly certificate?: Material;
  readonly key?: Material;
  readonly token?: Material;
  /** Stands in for a token file that cannot be read. */
  readonly spareToken?: string;
  readonly plugin?: ExecPlugin;
  /** For basic authentication and impersonation. */
  readonly headers?: Readonly<Record<string, string>>;
}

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
  if (given) return exists(SERVICE_ACCOUNT) ? { servers: given, ...account } : { servers: given };

  const host = Deno.env.get("KUBERNETES_SERVICE_HOST");
  if (!host) {
    throw new OperatorError("No cluster is named, and this is not a pod", {
      mend: "Give --kubeconfig (clientConnection.kubeconfig in the configuration file), " +
        "or --manifests to run without a cluster",
      exitStatus: 2,
    });
  }
  const port = Deno.env.get("KUBERNETES_SERVICE_PORT") || "443";
  const server = `https://${host.includes(":") ? `[${host}]` : host}:${port}`;
  return { servers: [serverUrl(server, "$KUBERNETES_SERVICE_HOST")], ...account };
}

function exists(path: string): boolean {
  try {
    Deno.statSync(path);
    return true;
  } catch {
    return false;
  }
}
