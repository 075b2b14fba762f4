import assert from "node:assert/strict";
import { clusterIdentity, readAccess } from "../../mod/kube/credentials/access.ts";
import { proxyFor } from "../../mod/kube/transport/proxy.ts";
import { sameCluster } from "../../rules/model/values.ts";
import { base64Of, makeCa, settingsOf, shell, writeKubeconfig } from "./harness.ts";

const server = "https://192.0.2.1:6443";
const folder = Deno.makeTempDirSync();
const [oldCa, newCa] = [await makeCa(folder, "old"), await makeCa(folder, "new")];
const apiVersion = "client.authentication.k8s.io/v1";

function file(text) {
  const path = Deno.makeTempFileSync();
  Deno.writeTextFileSync(path, text);
  return path;
}
const withCluster = (fields) => writeKubeconfig({ server, ...fields });
const withUser = (fields) => writeKubeconfig({ server }, fields);

const BAD = {
  "does not exist": [`${folder}/absent`, /no such file/],
  "is empty": [file(""), /empty|has no clusters/],
  "is not YAML": [file("users:\n- token: SECRET\n  [x"), /line \d/],
  "names an unknown context": [
    file("current-context: prod\ncontexts: [{name: dev}]"),
    /current-context is "prod".*Name one of "dev"/,
  ],
  "names an unknown user": [
    file("contexts: [{name: x, context: {cluster: c, user: u}}]\nclusters: [{name: c}]"),
    /contexts\[x\]\.context\.user is "u"/,
  ],
  "has no server": [writeKubeconfig({}), /clusters\[c\]\.cluster\.server is ""/],
  "has an FTP server": [withCluster({ server: "ftp://x" }), /server is "ftp:\/\/x".*Give a URL/],
  "has a field of the wrong type": [
    withCluster({ "insecure-skip-tls-verify": "yes" }),
    /insecure-skip-tls-verify.*true or false/,
  ],
  "both trusts and skips": [
    withCluster({ "insecure-skip-tls-verify": true, "certificate-authority": oldCa }),
    /both a certificate-authority and insecure-skip-tls-verify/,
  ],
  "has damaged data": [
    withCluster({ "certificate-authority-data": "DATA+OMITTED" }),
    /certificate-authority-data contains no certificate/,
  ],
  "has an unusable proxy": [withCluster({ "proxy-url": "ftp://me:SECRET@x" }), /proxy-url/],
  "has a certificate without a key": [withUser({ "client-certificate": oldCa }), /no client-key/],
  "has an auth-provider": [withUser({ "auth-provider": { name: "gcp" } }), /exec plugin/],
  "has a plugin of no known version": [withUser({ exec: { command: "x" } }), /exec\.apiVersion/],
  "has a plugin that needs a terminal": [
    withUser({ exec: { apiVersion, command: "x", interactiveMode: "Always" } }),
    /interactiveMode/,
  ],
};
for (const [what, [path, pattern]] of Object.entries(BAD)) {
  Deno.test(`a kubeconfig that ${what} is refused by name, with a fix and no secret`, () => {
    assert.throws(() => clusterIdentity(settingsOf(path)), ({ message, fix, exitStatus }) => {
      assert.match(`${message}. ${fix}`, pattern);
      assert.doesNotMatch(message + fix, /SECRET/);
      return message.includes(path) && exitStatus === 2;
    });
  });
}

Deno.test("--api-servers beats --master, which beats the kubeconfig", () => {
  const kubeconfig = withCluster({ server: "https://rancher.test/k8s/clusters/c-1/" });
  const servers = (more) => readAccess(settingsOf({ kubeconfig, ...more })).servers;
  assert.deepEqual(servers({}), ["https://rancher.test/k8s/clusters/c-1"]);
  assert.deepEqual(servers({ master: "api.test:6443" }), ["https://api.test:6443"]);
  assert.deepEqual(servers({ master: "api.test", apiServers: [server] }), [server]);
});

Deno.test("with no kubeconfig, the pod's environment names the server, or the error says so", () => {
  Deno.env.set("KUBERNETES_SERVICE_HOST", "fd00:96::1");
  Deno.env.set("KUBERNETES_SERVICE_PORT", "6443");
  assert.deepEqual(readAccess(settingsOf({})).servers, ["https://[fd00:96::1]:6443"]);
  for (const name of ["HOST", "PORT"]) Deno.env.delete(`KUBERNETES_SERVICE_${name}`);
  assert.throws(() => readAccess(settingsOf({})), { exitStatus: 2, fix: /--kubeconfig/ });
});

Deno.test("NO_PROXY takes names, domains, addresses and ranges", () => {
  Deno.env.set("HTTPS_PROXY", "proxy.test:3128");
  Deno.env.set("NO_PROXY", "site.test, .svc,10.0.0.0/8,192.0.2.1:6443,fd00::/8,");
  const direct = (host) => !proxyFor(new URL(`https://${host}`), undefined);
  const exempt = ["site.test", "api.site.test", "a.svc", "10.1.2.3", "192.0.2.1:6443", "[fd00::1]"];
  assert.deepEqual([...exempt, "localhost", "[::1]"].filter((host) => !direct(host)), []);
  assert.deepEqual(["offsite.test", "192.0.2.1:443", "11.0.0.1"].filter(direct), []);
  for (const name of ["HTTPS_PROXY", "NO_PROXY"]) Deno.env.delete(name);
});

const identity = (fields) => clusterIdentity(settingsOf(withCluster(fields)));
const trusting = (path) => identity({ "certificate-authority": path });

Deno.test("a cluster keeps its identity at a new address and with a renewed CA", async () => {
  await shell(folder, "openssl req -x509 -key old.key -subj /CN=old -days 900 -out renewed.crt");
  const moved = { server: "https://192.0.2.2", "certificate-authority-data": base64Of(oldCa) };
  assert.equal(identity(moved), trusting(oldCa));
  assert.equal(trusting(`${folder}/renewed.crt`), trusting(oldCa));
});

Deno.test("each step of a rotation is the same cluster, and another CA is not", async () => {
  await shell(folder, "cat new.crt old.crt > both.crt");
  const [before, during, after] = [oldCa, `${folder}/both.crt`, newCa].map(trusting);
  assert.ok(sameCluster(before, during) && sameCluster(during, after));
  assert.ok(!sameCluster(before, after));
});

Deno.test("without a CA, the server's URL tells clusters apart", () => {
  assert.ok(sameCluster(identity({}), identity({ server: `${server}/` })));
  assert.ok(!sameCluster(identity({}), identity({ server: "https://192.0.2.2:6443" })));
});
