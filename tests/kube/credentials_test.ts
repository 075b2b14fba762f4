import assert from "node:assert/strict";
import { checkCluster } from "../../mod/sources/cluster/check.ts";
import { API_SERVER_NAME, node, service, sharedApiServer, until } from "../lab/mod.ts";
import {
  base64Of,
  follow,
  listOnce,
  makeCa,
  settingsOf,
  shell,
  withEnvironment,
} from "./harness.ts";
import { PROXY_USER, startHttpProxy, startSocksProxy, startUplink } from "./relays.ts";

const api = await sharedApiServer();
const folder = api.directory;
const EXEC = "client.authentication.k8s.io/v1";
await api.apply(node("node-a"));

let files = 0;
const kubeconfig = (options) => api.writeKubeconfig(`kubeconfig-${files++}`, options);
const write = (name, text) => Deno.writeTextFileSync(`${folder}/${name}`, text, { mode: 0o755 });

async function assertLists(settings) {
  assert.ok((await listOnce(settings)).some(({ key }) => key === "default/kubernetes"));
}

async function assertFollows(settings) {
  await using cluster = follow(settings);
  await cluster.connected();
  const name = `web-${files++}`;
  await api.apply(service(name));
  await cluster.sees(name);
}

/** Issues kube-proxy a certificate for `NAME.key`, and returns the kubeconfig's user. */
async function sign(name, extra = "-addext basicConstraints=CA:FALSE") {
  await shell(
    folder,
    `openssl req -new -key ${name}.key -subj /CN=system:kube-proxy ${extra} |
     openssl x509 -req -copy_extensions copy -CA ca.crt -CAkey ca.key -out ${name}.crt`,
  );
  return { "client-certificate": `${name}.crt`, "client-key": `${name}.key` };
}

const KEYS = {
  "an RSA key in PKCS#1": "genrsa -traditional",
  "an RSA key in PKCS#8": "genrsa",
  "an EC key in SEC1, after its parameters": "ecparam -genkey -name prime256v1",
  "a P-384 key in PKCS#8": "genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-384",
  "an Ed25519 key": "genpkey -algorithm ed25519",
};
for (const [what, command] of Object.entries(KEYS)) {
  Deno.test(`a client certificate with ${what} authenticates, on both transports`, async () => {
    await shell(folder, `openssl ${command} > user.key`);
    const byPath = await sign("user");
    const embedded = {
      "client-certificate-data": base64Of(`${folder}/user.crt`),
      "client-key-data": base64Of(`${folder}/user.key`),
    };
    await assertLists(kubeconfig({ user: embedded }));
    await assertLists(
      kubeconfig({ user: byPath, cluster: { "tls-server-name": API_SERVER_NAME } }),
    );
  });
}

Deno.test("an X.509 version 1 client certificate authenticates", async () => {
  await shell(folder, "openssl ecparam -genkey -name prime256v1 > old.key");
  const user = await sign("old", "");
  await assertFollows(kubeconfig({ user }));
});

Deno.test("a certificate and its key may share a file, as the kubelet's do", async () => {
  const { certFile, keyFile } = await api.clientCertificate();
  await shell(folder, `cat ${certFile} ${keyFile} > both.pem`);
  await assertLists(
    kubeconfig({ user: { "client-certificate": "both.pem", "client-key": "both.pem" } }),
  );
});

Deno.test("files saved on Windows, named by relative paths, read as clean ones do", async () => {
  const saveAsUtf16 = (name, text) =>
    Deno.writeFileSync(
      `${folder}/${name}`,
      Buffer.from(`\ufeff${text.replaceAll("\n", "\r\n")}`, "utf16le"),
    );
  saveAsUtf16("windows.crt", Deno.readTextFileSync(api.caFile));
  saveAsUtf16("windows.token", `${api.tokens.proxy}\n`);
  saveAsUtf16(
    "windows.yaml",
    `current-context: x
contexts: [{name: x, context: {cluster: c, user: u}}]
clusters:
- name: c
  cluster:
    server: ${api.url}/
    certificate-authority: windows.crt
users: [{name: u, user: {tokenFile: ./windows.token}}]
`,
  );
  await assertLists(`${folder}/windows.yaml`);
});

Deno.test("a token file is waited for, and followed as it rotates", async () => {
  await using cluster = follow(kubeconfig({ user: { tokenFile: "late.token" } }));
  await cluster.fails(/late\.token: there is no such file/);
  write("late.token", "revoked");
  await cluster.fails(/401 Unauthorized/);
  write("late.token", `${api.tokens.proxy}\n`);
  await cluster.connected();
  write("late.token", api.tokens.nobody);
  await cluster.fails(/403.*"nobody".*system:node-proxier/);
  write("late.token", api.tokens.proxy);
  await cluster.connected();
  assert.equal(cluster.logged(/no such file/).length, 1);
  assert.equal(cluster.logged(/401 Unauthorized/).length, 1);
  assert.equal(cluster.lists.filter((kind) => kind === "Service").length, 1);
});

Deno.test("rotated certificate files are used, and a half-done rotation breaks nothing", async () => {
  const [first, second] = [
    await api.clientCertificate(),
    await api.clientCertificate({ user: "stranger" }),
  ];
  const user = { "client-certificate": first.certFile, "client-key": first.keyFile };
  await using cluster = follow(kubeconfig({ user }));
  await cluster.connected();
  Deno.copyFileSync(second.certFile, first.certFile);
  const then = Date.now();
  await cluster.wait(() => cluster.source.status().lastContact > then + 1500);
  assert.deepEqual(cluster.logged(/Cannot/), []);
  Deno.copyFileSync(second.keyFile, first.keyFile);
  await cluster.fails(/403.*"stranger"/);
});

Deno.test("a kubeconfig is read again once its credentials are refused", async () => {
  await using cluster = follow(api.writeKubeconfig("renewed", { user: { token: "revoked" } }));
  await cluster.fails(/401/);
  api.writeKubeconfig("renewed", { user: { token: api.tokens.nobody } });
  await cluster.fails(/403/);
  api.writeKubeconfig("renewed");
  await cluster.connected();
});

Deno.test("a kubeconfig that turns verification off while the agent runs is warned of", async () => {
  await using cluster = follow(api.writeKubeconfig("weakened", { user: { token: "revoked" } }));
  await cluster.fails(/401/);
  assert.deepEqual(cluster.logged(/insecure-skip-tls-verify/), []);
  const unverified = { "certificate-authority": undefined, "insecure-skip-tls-verify": true };
  api.writeKubeconfig("weakened", { cluster: unverified });
  await cluster.connected();
  assert.equal(cluster.logged(/insecure-skip-tls-verify is set/).length, 1);
});

function plugin(name, status, fields = {}) {
  write(`${name}.json`, JSON.stringify({ apiVersion: EXEC, kind: "ExecCredential", status }));
  write(name, '#!/bin/sh\necho "$1 $REGION $KUBERNETES_EXEC_INFO" >> "$0.runs"; cat "$0.json"\n');
  const env = [{ name: "REGION", value: "north" }];
  return { exec: { apiVersion: EXEC, command: `./${name}`, args: ["sign-in"], env, ...fields } };
}
const runsOf = (name) => Deno.readTextFileSync(`${folder}/${name}.runs`).trim().split("\n");

Deno.test("a plugin runs once, with its arguments, its environment and the cluster", async () => {
  const user = plugin("once", { token: api.tokens.proxy }, { provideClusterInfo: true });
  await assertFollows(kubeconfig({ user }));
  const [run, ...others] = runsOf("once");
  const { spec } = JSON.parse(run.replace("sign-in north ", ""));
  assert.deepEqual([spec.interactive, spec.cluster.server, others], [false, api.url, []]);
  assert.equal(spec.cluster["certificate-authority-data"], base64Of(api.caFile));
});

Deno.test("a plugin gets the extra CAs that the agent itself does without", async () => {
  await withEnvironment({ NODE_EXTRA_CA_CERTS: api.caFile }, async () => {
    await assertLists(kubeconfig({}));
    const user = plugin("extra", { token: api.tokens.proxy });
    write("extra", '#!/bin/sh\necho "$NODE_EXTRA_CA_CERTS" >> "$0.runs"; cat "$0.json"\n');
    await assertLists(kubeconfig({ user }));
  });
  assert.deepEqual(runsOf("extra"), [api.caFile]);
});

Deno.test("a plugin runs again when its answer expires, or is refused", async () => {
  await using cluster = follow(kubeconfig({ user: plugin("again", { token: "revoked" }) }));
  await cluster.fails(/401/);
  const expirationTimestamp = new Date(Date.now() + 1000).toISOString();
  plugin("again", { token: api.tokens.proxy, expirationTimestamp });
  await cluster.connected();
  plugin("again", { token: api.tokens.nobody });
  await cluster.fails(/403.*"nobody"/);
});

Deno.test("a plugin may answer with a client certificate", async () => {
  const { certFile, keyFile } = await api.clientCertificate();
  const [clientCertificateData, clientKeyData] = [certFile, keyFile].map(Deno.readTextFileSync);
  await assertLists(kubeconfig({ user: plugin("pem", { clientCertificateData, clientKeyData }) }));
});

Deno.test("a missing or failing plugin is tried again, and each cause is logged once", async () => {
  const exec = { apiVersion: EXEC, command: "./flaky", installHint: "Install flaky-tools" };
  await using cluster = follow(kubeconfig({ user: { exec } }));
  await cluster.fails(/no such program\. Install flaky-tools/);
  write("flaky", '#!/bin/sh\necho >> "$0.tries"; echo "login needed" >&2; exit 3\n');
  await until(() => Deno.statSync(`${folder}/flaky.tries`).size >= 3);
  assert.equal(cluster.logged(/exit status 3: login needed/).length, 1);
  write("flaky", "#!/bin/sh\necho secret-but-not-json\n");
  await cluster.fails(/printed no ExecCredential/);
  plugin("flaky", { token: api.tokens.proxy });
  await cluster.connected();
  assert.deepEqual(cluster.logged(/secret-but/), []);
});

Deno.test("tls-server-name is the name that the certificate must have", async () => {
  const server = `https://127.0.0.2:${api.port}`;
  const named = (name) => kubeconfig({ cluster: { server, "tls-server-name": name } });
  await assert.rejects(listOnce(named(undefined)), { message: /certificate/, fix: /tls-server/ });
  await assert.rejects(listOnce(named("other.test")), { message: /certificate.*other\.test/ });
  await assertFollows(named(API_SERVER_NAME));
  await assertLists(named("10.96.0.1"));
});

Deno.test("an untrusted server is refused, unless insecure-skip-tls-verify is set", async () => {
  const other = await makeCa(folder, "other");
  for (const name of [undefined, API_SERVER_NAME]) {
    for (const ca of [other, undefined]) {
      const cluster = { "certificate-authority": ca, "tls-server-name": name };
      await assert.rejects(listOnce(kubeconfig({ cluster })), /certificate .* is not trusted/);
    }
  }
  const cluster = { "certificate-authority": undefined, "insecure-skip-tls-verify": true };
  await assertFollows(kubeconfig({ cluster }));
});

Deno.test("the system's CAs count only where the kubeconfig names none", async () => {
  const other = await makeCa(folder, "other");
  await withEnvironment({ SSL_CERT_FILE: api.caFile }, async () => {
    await assertLists(kubeconfig({ cluster: { "certificate-authority": undefined } }));
    const named = kubeconfig({ cluster: { "certificate-authority": other } });
    await assert.rejects(listOnce(named), /not trusted/);
  });
});

const [cert, key] = ["crt", "key"].map((part) => Deno.readTextFileSync(`${folder}/server.${part}`));
const PROXIES = {
  http: startHttpProxy,
  https: () => startHttpProxy({ cert, key }),
  socks5: startSocksProxy,
};
for (const [scheme, start] of Object.entries(PROXIES)) {
  for (const name of [undefined, API_SERVER_NAME]) {
    Deno.test(`proxy-url with ${scheme} is used${name ? ", beside tls-server-name" : ""}`, async () => {
      using proxy = await start();
      const cluster = {
        "proxy-url": `${scheme}://${PROXY_USER}@${proxy.address}`,
        "tls-server-name": name,
      };
      await assertFollows(kubeconfig({ cluster }));
      assert.ok(proxy.bytesDown > 1000);

      const untrusted = { ...cluster, "certificate-authority": await makeCa(folder, "x") };
      await assert.rejects(listOnce(kubeconfig({ cluster: untrusted })), /not trusted/);
      proxy.down = true;
      await assert.rejects(listOnce(kubeconfig({ cluster })), /Cannot reach/);
    });
  }
}

Deno.test("HTTPS_PROXY is used, though not for loopback, and NO_PROXY leaves proxy-url alone", async () => {
  using proxy = await startHttpProxy();
  const url = `http://${PROXY_USER}@${proxy.address}`;
  const isProxied = async (variables, cluster) => {
    const before = proxy.accepted;
    await withEnvironment(variables, () => assertLists(kubeconfig({ cluster })));
    return proxy.accepted > before;
  };
  for (const name of [undefined, API_SERVER_NAME]) {
    const cluster = { "tls-server-name": name };
    const NO_PROXY = ".example.test, 10.0.0.0/8";
    const server = `https://127.0.0.1:${api.port}`;
    assert.equal(await isProxied({ HTTPS_PROXY: url }, cluster), true);
    assert.equal(await isProxied({ HTTPS_PROXY: url, NO_PROXY }, cluster), false);
    assert.equal(await isProxied({ HTTPS_PROXY: url }, { ...cluster, server }), false);
    assert.equal(await isProxied({ NO_PROXY }, { ...cluster, "proxy-url": url }), true);
  }
});

Deno.test("--master replaces the kubeconfig's server", async () => {
  using uplink = await startUplink(api.port);
  const path = kubeconfig({ cluster: { server: "https://127.0.0.1:7443" } });
  await assertLists({ kubeconfig: path, master: uplink.address });
  assert.equal(uplink.accepted, 1);
});

Deno.test("a kubeconfig may act as another user", async () => {
  const user = { token: api.tokens.admin, as: "stranger" };
  await assert.rejects(listOnce(kubeconfig({ user })), /403.*"stranger"/);
});

async function failedChecks(settings, nodeName = "node-a") {
  const findings = await checkCluster(settingsOf(settings), nodeName);
  const failures = findings.filter(({ status }) => status !== "ok");
  assert.ok(failures.every(({ fix }) => fix));
  return failures.map(({ check, message }) => `${check}: ${message}`).join("\n");
}

Deno.test("the doctor finds nothing wrong with kube-proxy's own credentials", async () => {
  const findings = await checkCluster(settingsOf(api.kubeconfig), "node-a");
  assert.deepEqual(
    findings.map(({ check, status }) => [check, status === "ok"]),
    [["api-server", true], ["clock", true], ["rbac", true], ["node", true]],
  );
});

Deno.test("the doctor names a bad kubeconfig, a dead or untrusted server, and a wrong Node", async () => {
  assert.match(await failedChecks(`${folder}/absent`), /^kubeconfig: .*no such file$/);
  const apiServers = ["https://127.0.0.1:7443", api.url];
  assert.match(
    await failedChecks({ kubeconfig: api.kubeconfig, apiServers }),
    /^api-server: Cannot reach .*:7443.*refused.*$/,
  );
  const cluster = { "certificate-authority": await makeCa(folder, "other") };
  assert.match(await failedChecks(kubeconfig({ cluster })), /^api-server: The certificate.*$/);
  assert.match(await failedChecks(api.kubeconfig, "node-z"), /^node: .*no Node named "node-z"$/);
});

Deno.test("the doctor names each verb and resource that RBAC denies", async () => {
  assert.match(
    await failedChecks(kubeconfig({ user: { token: api.tokens.nobody } })),
    /^rbac: .*list endpointslices\.discovery\.k8s\.io, .*watch services, .*create events/,
  );
});

Deno.test("the doctor tells expired credentials from refused ones", async () => {
  assert.match(
    await failedChecks(kubeconfig({ user: { token: "revoked" } })),
    /^credentials: .*401/,
  );
  const token = `e30.${btoa('{"exp":1700000000}').replaceAll("=", "")}.c2ln`;
  assert.equal(
    await failedChecks(kubeconfig({ user: { token } })),
    "credentials: The token expired at 2023-11-14T22:13:20.000Z",
  );
  await shell(
    folder,
    `printf '[ca]\\ndefault_ca=d\\n[d]\\ndatabase=index\\nserial=serial\\npolicy=p\\n[p]\\nCN=supplied\\n' > ca.cnf
     : > index
     openssl req -new -newkey rsa:2048 -nodes -keyout stale.key -subj /CN=system:kube-proxy -out csr
     openssl ca -batch -notext -config ca.cnf -cert ca.crt -keyfile ca.key -md sha256 -outdir . \\
       -rand_serial -startdate 200101000000Z -enddate 210304050607Z -in csr -out stale.crt`,
  );
  const user = { "client-certificate": "stale.crt", "client-key": "stale.key" };
  assert.equal(
    await failedChecks(kubeconfig({ user })),
    "credentials: The client certificate expired at 2021-03-04T05:06:07.000Z",
  );
});

Deno.test("the doctor notices a wrong clock", async () => {
  const now = Date.now;
  Date.now = () => now() - 3_600_000;
  try {
    assert.match(await failedChecks(api.kubeconfig), /^clock: The clock is 3\d{3} s behind/);
  } finally {
    Date.now = now;
  }
});
