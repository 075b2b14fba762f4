/** Root's kubeconfig and key files, as one file that an agent of another user can read. */
import { attempt } from "../async/mod.ts";
import type { Settings } from "../config/settings.ts";
import { replaceForGroup } from "../files/regular_file.ts";
import { readTextFile } from "../files/text_file.ts";
import type { Access, Material } from "../kube/credentials/access.ts";
import { parseKubeconfig } from "../kube/credentials/kubeconfig.ts";
import { readAccess } from "../kube/credentials/read_access.ts";
import { configError } from "../log/mod.ts";

type Fields = Record<string, unknown>;

export function handOver({ cluster, manifests }: Settings, folder: string): void {
  if (!/^\/[\w/.+-]+$/.test(folder)) {
    throw configError(
      `--to is ${JSON.stringify(folder)}`,
      "Give the absolute path of a folder, with no spaces",
    );
  }
  const [copy, environment] = [`${folder}/kubeconfig`, `${folder}/environment`];
  if (manifests || !cluster.kubeconfig) {
    for (const path of [environment, copy]) {
      if (attempt(() => Deno.lstatSync(path))) Deno.removeSync(path);
    }
    return;
  }
  const failures: unknown[] = [];
  const text = flattened(cluster.kubeconfig, readAccess(cluster), failures);
  // A key that is missing in mid-rotation must not cost a good copy. At boot, half a copy is
  // better than none: with it the agent starts, and serves its saved state.
  if (failures.length === 0 || contentOf(copy) === undefined) {
    replace(copy, text);
    replace(environment, `KUBECONFIG_FLAG=--kubeconfig=${copy}\n`);
  }
  if (failures.length > 0) throw failures[0];
}

/** The current context alone: the file's other users are none of the agent's business. */
function flattened(path: string, access: Access, failures: unknown[]): string {
  function inline(material: Material | undefined, fileField: string, dataField: string): Fields {
    const none = { [fileField]: undefined, [dataField]: undefined };
    if (!material) return none;
    try {
      const text = "text" in material ? material.text : readFilled(material.path);
      const data = dataField === "token" ? text.trim() : new TextEncoder().encode(text).toBase64();
      return { ...none, [dataField]: data };
    } catch (error) {
      failures.push(error);
      return { [fileField]: "path" in material ? material.path : undefined };
    }
  }

  const config = parseKubeconfig(path);
  const context = (named(config.contexts, config["current-context"]))?.context;
  const given = context?.user ? named(config.users, context.user)?.user : undefined;
  const cluster = {
    ...named(config.clusters, context?.cluster)?.cluster,
    server: access.servers[0],
    ...inline(access.authority, "certificate-authority", "certificate-authority-data"),
  };
  const user = {
    ...given,
    ...inline(access.certificate, "client-certificate", "client-certificate-data"),
    ...inline(access.key, "client-key", "client-key-data"),
    ...inline(access.token, "tokenFile", "token"),
    exec: access.plugin && { ...given?.exec, command: access.plugin.command },
  };
  const name = "edgeproxy";
  return JSON.stringify({
    "apiVersion": "v1",
    "kind": "Config",
    "current-context": name,
    "contexts": [{ name, context: { cluster: name, user: name } }],
    "clusters": [{ name, cluster }],
    "users": [{ name, user }],
  });
}

/** `readAccess` has checked the names already. */
function named<Entry extends { name?: string | null }>(
  entries: readonly Entry[] | null | undefined,
  name: string | null | undefined,
): Entry | undefined {
  return name ? entries?.findLast((entry) => entry.name === name) : entries?.[0];
}

function readFilled(path: string): string {
  const text = readTextFile(path);
  if (text.trim()) return text;
  throw configError(`${path} is empty`, "Put the credential back");
}

function contentOf(path: string): string | undefined {
  return attempt(() => readTextFile(path));
}

function replace(path: string, text: string): void {
  if (contentOf(path) === text) return;
  replaceForGroup(path, text, "Give --to a folder that exists and that you may write to");
}
