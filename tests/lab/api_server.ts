/** A real etcd and kube-apiserver, in this process's namespace, which the lab's hosts can reach. */
import { must, signal, spawnLogged } from "./shell.ts";
import { kubeBinary } from "./tools.ts";
import { API_ADDRESS, ensureLan, SERVICE_CIDRS } from "./topology.ts";
import { sleep } from "./until.ts";

/** A name in the server's certificate, for `tls-server-name`. */
export const API_SERVER_NAME = "api.lab.test";
const TOKENS = { admin: "admin-token", proxy: "proxy-token", nobody: "nobody-token" };
const USERS = `${TOKENS.admin},admin,admin,system:masters
${TOKENS.proxy},system:kube-proxy,proxy
${TOKENS.nobody},nobody,nobody
`;
const NEW_KEY = { ec: "-newkey ec -pkeyopt ec_paramgen_curve:P-256", rsa: "-newkey rsa:2048" };

function collectionOf({ apiVersion, kind, metadata }) {
  const group = apiVersion === "v1" ? "/api/v1" : `/apis/${apiVersion}`;
  const namespace = metadata.namespace ? `/namespaces/${metadata.namespace}` : "";
  return `${group}${namespace}/${kind.toLowerCase()}s`;
}

const pathOf = (object) => `${collectionOf(object)}/${object.metadata.name}`;

let servers = 0;

class ApiServer {
  tokens = TOKENS;
  directory = Deno.makeTempDirSync({ prefix: "api-" });
  caFile = `${this.directory}/ca.crt`;
  #etcdPort = 2379 + 2 * servers;
  #flags;
  #etcd;
  #server;
  #client;

  constructor({ port = 6443 + servers, flags = [] }) {
    servers++;
    this.port = port;
    this.url = `https://${API_ADDRESS}:${port}`;
    this.#flags = flags;
  }

  async boot() {
    await ensureLan();
    const [clients, peers] = [0, 1].map((n) => `http://127.0.0.1:${this.#etcdPort + n}`);
    this.#etcd = spawnLogged([
      kubeBinary("etcd"),
      `--data-dir=${this.directory}/etcd`,
      `--listen-client-urls=${clients}`,
      `--advertise-client-urls=${clients}`,
      `--listen-peer-urls=${peers}`,
    ], `${this.directory}/etcd.log`);
    await this.#openssl("ca", "rsa", "/CN=lab-ca", "-addext basicConstraints=critical,CA:TRUE");
    const names =
      `IP:${API_ADDRESS},IP:127.0.0.1,IP:fd00:250::1,IP:10.96.0.1,DNS:${API_SERVER_NAME}`;
    await this.#issue("server", "ec", "/CN=kube-apiserver", `-addext subjectAltName=${names}`);
    Deno.writeTextFileSync(`${this.directory}/tokens.csv`, USERS);
    this.kubeconfig = this.writeKubeconfig("kubeconfig");
    await this.start();
  }

  async #openssl(name, keyType, subject, extra) {
    const command = `openssl req -x509 -nodes -days 30 ${NEW_KEY[keyType]} ${extra}`.trim();
    const files = ["-keyout", `${name}.key`, "-out", `${name}.crt`];
    await must([...command.split(" "), ...files, "-subj", subject], { cwd: this.directory });
    return { certFile: `${this.directory}/${name}.crt`, keyFile: `${this.directory}/${name}.key` };
  }

  #issue(name, keyType, subject, extra = "") {
    const signed = `-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE ${extra}`;
    return this.#openssl(name, keyType, subject, signed);
  }

  /** `{ certFile, keyFile }`, with an "ec" or "rsa" key. */
  clientCertificate({ user = "system:kube-proxy", keyType = "ec" } = {}) {
    return this.#issue(`client-${crypto.randomUUID()}`, keyType, `/CN=${user}`);
  }

  /** `cluster` adds to the working defaults, and `user` replaces kube-proxy's token. */
  writeKubeconfig(name, { cluster, user = { token: TOKENS.proxy } } = {}) {
    const path = `${this.directory}/${name}`;
    const server = { server: this.url, "certificate-authority": this.caFile, ...cluster };
    const config = {
      apiVersion: "v1",
      kind: "Config",
      "current-context": "lab",
      clusters: [{ name: "lab", cluster: server }],
      users: [{ name: "lab", user }],
      contexts: [{ name: "lab", context: { cluster: "lab", user: "lab" } }],
    };
    Deno.writeTextFileSync(path, JSON.stringify(config));
    return path;
  }

  /** Starts kube-apiserver, unless it is running, and waits until it is ready. */
  async start() {
    if (this.#server) return;
    this.#client = Deno.createHttpClient({ caCerts: [Deno.readTextFileSync(this.caFile)] });
    const server = this.#server = spawnLogged(
      [
        kubeBinary("kube-apiserver"),
        `--etcd-servers=http://127.0.0.1:${this.#etcdPort}`,
        `--advertise-address=${API_ADDRESS}`,
        `--secure-port=${this.port}`,
        `--service-cluster-ip-range=${SERVICE_CIDRS}`,
        "--tls-cert-file=server.crt",
        "--tls-private-key-file=server.key",
        "--client-ca-file=ca.crt",
        "--token-auth-file=tokens.csv",
        "--authorization-mode=RBAC",
        "--service-account-issuer=https://lab.test",
        "--service-account-key-file=ca.key",
        "--service-account-signing-key-file=ca.key",
        ...this.#flags,
      ],
      `${this.directory}/apiserver.log`,
      { cwd: this.directory },
    );

    let ended = false;
    server.status.then(() => ended = true);
    const answers = (path) => this.call("GET", path).then(() => true, () => false);
    const deadline = performance.now() + 180_000;
    const ownService = "/api/v1/namespaces/default/services/kubernetes";
    while (!(await answers("/readyz") && await answers(ownService))) {
      if (ended || performance.now() > deadline) {
        throw new Error(`kube-apiserver did not start:\n${this.log().slice(-3000)}`);
      }
      await sleep(200);
    }
  }

  /** Kills kube-apiserver. etcd keeps the objects. */
  async stop() {
    if (!this.#server) return;
    signal(this.#server, "SIGKILL");
    await this.#server.status;
    this.#server = undefined;
    this.#client.close();
  }

  get running() {
    return this.#server !== undefined;
  }

  async restart() {
    await this.stop();
    await this.start();
  }

  async whileStopped(action) {
    await this.stop();
    try {
      await action();
    } finally {
      await this.start();
    }
  }

  /** Connections stay open, and nothing answers on them. */
  freeze() {
    signal(this.#server, "SIGSTOP");
  }

  thaw() {
    if (this.#server) signal(this.#server, "SIGCONT");
  }

  log() {
    return Deno.readTextFileSync(`${this.directory}/apiserver.log`);
  }

  /** A request as the administrator. A failure throws an Error that has the `status`. */
  async call(method, path, body) {
    const type = method === "PATCH" ? "application/merge-patch+json" : "application/json";
    const response = await fetch(this.url + path, {
      method,
      client: this.#client,
      headers: { authorization: `Bearer ${TOKENS.admin}`, "content-type": type },
      body: body && JSON.stringify(body),
    });
    const { ok, status } = response;
    const text = await response.text();
    if (ok) return text.startsWith("{") ? JSON.parse(text) : text;
    throw Object.assign(new Error(`${method} ${path}: ${status} ${text}`), { status });
  }

  /** The Events in the namespace `default`: all of them, or those of one Service. */
  async events(service) {
    const { items } = await this.call("GET", "/apis/events.k8s.io/v1/namespaces/default/events");
    return items.filter(({ regarding }) => !service || regarding.name === service);
  }

  create(object) {
    return this.call("POST", collectionOf(object), object);
  }

  replace(object) {
    return this.call("PUT", pathOf(object), object);
  }

  /** Creates or replaces objects, with their status, in the order given. */
  async apply(...objects) {
    for (const object of objects.flat(Infinity)) {
      await this.create(object).catch((error) => {
        // A Service that exists is refused for its own cluster IP, before its name is looked at.
        if (error.status !== 409 && !error.message.includes("already allocated")) throw error;
        return this.replace(object);
      });
      const { status } = object;
      if (status) await this.call("PATCH", `${pathOf(object)}/status`, { status });
    }
  }

  async remove(...objects) {
    for (const object of objects.flat(Infinity)) {
      await this.call("DELETE", pathOf(object)).catch((error) => {
        if (error.status !== 404) throw error;
      });
    }
  }

  async close() {
    await this.stop();
    if (this.#etcd) signal(this.#etcd, "SIGKILL");
    await this.#etcd?.status;
    Deno.removeSync(this.directory, { recursive: true });
  }

  [Symbol.asyncDispose]() {
    return this.close();
  }
}

/** Options: `port`, and more `flags` for kube-apiserver. */
export async function startApiServer(options = {}) {
  const api = new ApiServer(options);
  try {
    await api.boot();
    return api;
  } catch (error) {
    await api.close();
    throw error;
  }
}

let shared;

/** One server for all the tests of a file, running. It ends with the file's namespaces. */
export async function sharedApiServer() {
  const api = await (shared ??= startApiServer());
  api.thaw();
  await api.start();
  return api;
}
