/** Collects the credentials that this command can read, only so that they can be redacted. */
import { distinct } from "../../../rules/model/mod.ts";
import { atMost, attempt } from "../../async/mod.ts";
import type { ClusterSettings } from "../../config/settings.ts";
import { decodeText, DEFAULT_MAX_BYTES } from "../../files/text_file.ts";
import { YamlReader } from "../../files/yaml/reader.ts";
import { KUBECONFIG_YAML } from "../../kube/credentials/kubeconfig.ts";

const POD_TOKEN = "/var/run/secrets/kubernetes.io/serviceaccount/token";
/** Redacting a shorter secret would garble the report, and the gaps would reveal the secret. */
const SHORTEST = 6;
const SECRET_NAME = /token|secret|passw|credential|(?:^|[-_])key(?:$|[-_]data)/i;

export interface Secrets {
  readonly values: readonly string[];
  /** The kubeconfigs that could not be read, whose secrets are therefore missing from `values`. */
  readonly unread: readonly string[];
}

/** Gives up after `timeoutMs`, since a file may be on a mount that hangs. */
export async function secretsOf(
  clusters: readonly ClusterSettings[],
  timeoutMs: number,
): Promise<Secrets> {
  const found = [
    Object.entries(Deno.env.toObject())
      .flatMap(([name, value]) =>
        SECRET_NAME.test(name) && value[0] !== "/" ? value : passwordsIn(value)
      ),
    clusters.flatMap(({ master = "", apiServers }) => [master, ...apiServers]).flatMap(passwordsIn),
  ];
  const unread = new Set(clusters.flatMap(({ kubeconfig }) => kubeconfig || []));
  await atMost(
    timeoutMs,
    Promise.all([
      readRegularFile(POD_TOKEN).then((token) => found.push([token])),
      ...[...unread].map(async (path) => {
        const secrets = await kubeconfigSecrets(path);
        if (!secrets) return;
        found.push(secrets);
        unread.delete(path);
      }),
    ]),
  );
  const values = distinct(found.flat().map((each) => each.trim()));
  return { values: values.filter(({ length }) => length >= SHORTEST), unread: [...unread] };
}

/**
 * Collects the secrets of every user in the file. It goes by field names alone, since the file may
 * not be a valid kubeconfig.
 */
async function kubeconfigSecrets(path: string): Promise<string[] | undefined> {
  const text = await readRegularFile(path);
  const documents = text && attempt(() => new YamlReader(KUBECONFIG_YAML).all(text));
  if (!documents) return;
  const folder = path.slice(0, path.lastIndexOf("/") + 1);
  const found: string[] = [];
  for (const [name, value] of leaves("", documents)) {
    if (name === "tokenFile") {
      found.push(await readRegularFile(value[0] === "/" ? value : folder + value));
    } else if (name === "args") found.push(value.replace(/^-[^=]*=?/, ""));
    else if (name === "value" || name !== "client-key" && SECRET_NAME.test(name)) found.push(value);
    else found.push(...passwordsIn(value));
  }
  return found;
}

function* leaves(name: string, value: unknown): Generator<[name: string, value: string]> {
  if (Array.isArray(value)) { for (const each of value) yield* leaves(name, each); }
  else if (typeof value === "object") {
    for (const [key, each] of Object.entries(value ?? {})) yield* leaves(key, each);
  } else if (value !== undefined) yield [name, String(value)];
}

/** Returns the password, and also `user:password`, which is what a Basic header encodes. */
function passwordsIn(url: string): string[] {
  const [, pair, password] = /^(?:\w+:\/\/)?([^:/]*:(.+))@/s.exec(url) ?? [];
  if (!pair) return [];
  return [pair, password].flatMap((
    each,
  ) => [each, attempt(() => decodeURIComponent(each)) ?? each]);
}

/** Skips anything but a regular file, since reading a pipe might never end. */
async function readRegularFile(path: string): Promise<string> {
  try {
    const { isFile, size } = await Deno.stat(path);
    return isFile && size <= DEFAULT_MAX_BYTES ? decodeText(await Deno.readFile(path)) : "";
  } catch {
    return "";
  }
}
