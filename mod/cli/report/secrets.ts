/** The credentials within this command's reach. They are read only to be struck out. */
import { loadAll } from "js-yaml";
import { attempt } from "../../async/mod.ts";
import type { ClusterSettings } from "../../config/settings.ts";
import { decodeText } from "../../files/text_file.ts";

const POD_TOKEN = "/var/run/secrets/kubernetes.io/serviceaccount/token";
const MOST_BYTES = 1024 * 1024;
/** To strike out anything shorter would garble the report, and give it away by the gaps. */
const SHORTEST = 6;
const SECRET_NAME = /token|secret|passw|credential|(?:^|[-_])key(?:$|[-_]data)/i;

export async function secretsOf(clusters: readonly ClusterSettings[]): Promise<string[]> {
  const found = [
    await readSmallFile(POD_TOKEN),
    ...Object.entries(Deno.env.toObject())
      .flatMap(([name, value]) =>
        SECRET_NAME.test(name) && value[0] !== "/" ? value : passwordsIn(value)
      ),
  ];
  for (const { kubeconfig, master = "", apiServers } of clusters) {
    found.push(...[master, ...apiServers].flatMap(passwordsIn));
    if (kubeconfig) found.push(...await kubeconfigSecrets(kubeconfig));
  }
  return found.map((each) => each.trim()).filter(({ length }) => length >= SHORTEST);
}

/** Of every user in it, and by the fields' names alone, since it may not be a valid one. */
async function kubeconfigSecrets(path: string): Promise<string[]> {
  const text = await readSmallFile(path);
  const documents = attempt(() => loadAll(text, { json: true, maxAliases: 100 }));
  const folder = path.slice(0, path.lastIndexOf("/") + 1);
  const found: string[] = [];
  for (const [name, value] of leaves("", documents)) {
    if (name === "tokenFile") {
      found.push(await readSmallFile(value[0] === "/" ? value : folder + value));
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

/** Also with the user's name, as a header would carry it. */
function passwordsIn(url: string): string[] {
  const [, pair, password] = /^(?:\w+:\/\/)?([^:/]*:(.+))@/s.exec(url) ?? [];
  if (!pair) return [];
  return [pair, password].flatMap((
    each,
  ) => [each, attempt(() => decodeURIComponent(each)) ?? each]);
}

/** Never a pipe, which might not end. */
async function readSmallFile(path: string): Promise<string> {
  try {
    const { isFile, size } = await Deno.stat(path);
    return isFile && size <= MOST_BYTES ? decodeText(await Deno.readFile(path)) : "";
  } catch {
    return "";
  }
}
