/** Runs a cluster source, and records all that it delivers and logs. */
import { configureLog, log } from "../../mod/log/log.ts";
import { openCluster } from "../../mod/sources/cluster/source.ts";
import { must, until } from "../lab/mod.ts";

configureLog({ format: "text", verbosity: 0 });
for (const name of Object.keys(Deno.env.toObject())) {
  if (/_proxy$/i.test(name)) Deno.env.delete(name);
}

let logged = [];
for (const level of ["info", "warn", "error"]) {
  log[level] = (message, fields) => logged.push(`${message} ${JSON.stringify(fields ?? {})}`);
}

export const QUICK = {
  firstRetryMs: 20,
  longestRetryMs: 100,
  longestRefusalMs: 100,
  watchMs: 1000,
};

/** Builds settings from a kubeconfig's path, or from partial settings. */
export function settingsOf(given) {
  return { apiServers: [], ...(typeof given === "string" ? { kubeconfig: given } : given) };
}

export function listOnce(settings, timing) {
  return openCluster(settingsOf(settings), "node-a", timing).list();
}

export function follow(settings, timing = {}) {
  const source = openCluster(settingsOf(settings), "node-a", { ...QUICK, ...timing });
  const lines = logged = [];
  const known = {};
  const lists = [];
  const changes = [];
  const skipped = [];
  const stop = new AbortController();
  const ended = source.watch({
    replace(kind, objects) {
      lists.push(kind);
      known[kind] = new Map(objects.map((object) => [object.key, object]));
    },
    goOnWithout: (kind) => skipped.push(kind),
    change(change) {
      changes.push(change);
      if (change.object) known[change.kind].set(change.key, change.object);
      else known[change.kind].delete(change.key);
    },
  }, stop.signal);
  const wait = (check, want) =>
    until(check, want).catch((error) => {
      throw new Error(`${error.message}\n${lines.join("\n")}`);
    });
  return {
    source,
    lists,
    changes,
    skipped,
    wait,
    keys: (kind) => known[kind] && [...known[kind].keys()].sort(),
    get: (kind, key) => known[kind]?.get(key),
    logged: (pattern) => lines.filter((line) => pattern.test(line)),
    connected: (want = true) => wait(() => source.status().connected, want),
    sees: (name, want = true) => wait(() => known.Service.has(`default/${name}`), want),
    fails: (pattern) => wait(() => source.status().error, pattern),
    async [Symbol.asyncDispose]() {
      stop.abort();
      await ended;
    },
  };
}

/** The mock never ends a watch by itself, which must not count as a dead connection. */
export const PATIENT = { graceMs: 60_000 };

export async function followMock(mock, timing) {
  const cluster = follow(mock.settings, { ...PATIENT, ...timing });
  await cluster.connected();
  return cluster;
}

export function writeKubeconfig(cluster, user = {}) {
  const path = Deno.makeTempFileSync({ prefix: "kubeconfig-" });
  Deno.writeTextFileSync(
    path,
    JSON.stringify({
      "current-context": "x",
      contexts: [{ name: "x", context: { cluster: "c", user: "u" } }],
      clusters: [{ name: "c", cluster }],
      users: [{ name: "u", user }],
    }),
  );
  return path;
}

export const shell = (cwd, script) => must(["sh", "-ec", script], { cwd });
export const base64Of = (path) => Deno.readFileSync(path).toBase64();

/** Makes a self-signed CA, `NAME.crt` and `NAME.key`, that is also valid for 127.0.0.1. */
export async function makeCa(folder, name) {
  await shell(
    folder,
    `openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=${name} \\
       -addext basicConstraints=critical,CA:TRUE -addext subjectAltName=IP:127.0.0.1 \\
       -keyout ${name}.key -out ${name}.crt`,
  );
  return `${folder}/${name}.crt`;
}

export async function withEnvironment(variables, action) {
  const before = Deno.env.toObject();
  for (const [name, value] of Object.entries(variables)) Deno.env.set(name, value);
  try {
    return await action();
  } finally {
    for (const name of Object.keys(variables)) {
      name in before ? Deno.env.set(name, before[name]) : Deno.env.delete(name);
    }
  }
}
