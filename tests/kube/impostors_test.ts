/** Tries each kind of certificate over each path to the server, and compares with kubectl. */
import assert from "node:assert/strict";
import { X509Certificate } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:tls";
import { describeError } from "../../mod/log/operator_error.ts";
import { checkCluster } from "../../mod/sources/cluster/check.ts";
import { must, run } from "../lab/shell.ts";
import { kubeBinary } from "../lab/tools.ts";
import {
  ca,
  GENUINE,
  genuine,
  IMPOSTORS,
  issue,
  SERVER_ADDRESS,
  SERVER_NAME,
  UNVERIFIABLE,
} from "./certificates.ts";
import { follow, listOnce, settingsOf, withEnvironment, writeKubeconfig } from "./harness.ts";
import { startKeylessServer } from "./keyless_server.ts";
import { listText } from "./mock_server.ts";
import { PROXY_USER, startHttpProxy, startSocksProxy } from "./relays.ts";

await must(["ip", "address", "add", `${SERVER_ADDRESS}/32`, "dev", "lo"]);
const [httpProxy, socksProxy] = [await startHttpProxy(), await startSocksProxy()];
const httpsProxy = await startHttpProxy({ cert: genuine.cert, key: genuine.key });
const through = (scheme, { address }) => `${scheme}://${PROXY_USER}@${address}`;
const version1User = await issue({ issuer: ca, subject: "system:kube-proxy", extensions: [] });

/** Answers each request with an empty list, and keeps all that it is sent. */
async function startServer({ cert, key }) {
  const server = { received: "", [Symbol.dispose]: () => listener.close() };
  const body = listText([], 1);
  const listener = createServer({ cert, key }, (socket) => {
    socket.on("error", () => {}).once("data", (bytes) => {
      server.received += bytes;
      socket.end(
        `HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: ${body.length}\r\n\r\n${body}`,
      );
    });
  }).listen(0, "0.0.0.0");
  await once(listener, "listening");
  return Object.assign(server, { url: `https://${SERVER_ADDRESS}:${listener.address().port}` });
}

function kubeconfigFor(url, trusted = ca.own, { cluster, user } = {}) {
  const caData = { "certificate-authority-data": btoa(trusted) };
  return writeKubeconfig({ server: url, ...caData, ...cluster }, { token: "secret", ...user });
}

/** Each use returns its error message, if there is one. */
const USES = {
  list: (settings) => listOnce(settings).then(() => undefined, describeError),
  async events(settings, server) {
    await using cluster = follow(settings);
    cluster.source.report({ service: "default/web", reason: "InvalidValue", message: "Bad" });
    await cluster.wait(() =>
      server.received.includes("POST") || cluster.logged(/not trusted/).length
    );
    return cluster.logged(/not trusted/)[0];
  },
  async doctor(settings) {
    const [{ status, message, fix }] = await checkCluster(settingsOf(settings), "node-a");
    return status === "ok" ? undefined : `${message}. ${fix}`;
  },
};

const named = { "tls-server-name": SERVER_NAME };
const PATHS = {
  "directly": {},
  "with tls-server-name": { cluster: named },
  "through an HTTP proxy": { cluster: { "proxy-url": through("http", httpProxy) } },
  "through a SOCKS proxy": { cluster: { "proxy-url": through("socks5", socksProxy) } },
  "through an HTTP proxy, with tls-server-name": {
    cluster: { "proxy-url": through("http", httpProxy), ...named },
  },
  "through an HTTPS proxy": {
    cluster: { "proxy-url": through("https", httpsProxy) },
    trustsProxy: true,
  },
  "through an HTTPS proxy, with tls-server-name": {
    cluster: { "proxy-url": through("https", httpsProxy), ...named },
    trustsProxy: true,
  },
  "through $HTTPS_PROXY": { variables: { HTTPS_PROXY: through("http", httpProxy) } },
  "past $HTTPS_PROXY": {
    variables: { HTTPS_PROXY: "http://127.0.0.1:7443", NO_PROXY: "10.0.0.0/8" },
  },
  "with a version 1 client certificate": {
    user: {
      "client-certificate-data": btoa(version1User.own),
      "client-key-data": btoa(version1User.key),
    },
  },
  "as the second of --api-servers": { others: ["https://127.0.0.1:7443"] },
  "for Events": { use: USES.events },
  "for Events, with tls-server-name": { use: USES.events, cluster: named },
  "for doctor": { use: USES.doctor },
  "for doctor, with tls-server-name": { use: USES.doctor, cluster: named },
};

function errorOf(path, server, trusted) {
  const { use = USES.list, variables = {}, others, trustsProxy } = path;
  const kubeconfig = kubeconfigFor(
    server.url,
    trustsProxy && trusted ? trusted + ca.own : trusted,
    path,
  );
  const settings = { kubeconfig, apiServers: others ? [...others, server.url] : [] };
  return withEnvironment(variables, () => use(settings, server));
}

async function kubectlAccepts(certificate) {
  using server = await startServer(certificate);
  const kubeconfig = kubeconfigFor(server.url, certificate.trusted, { cluster: named });
  await run([kubeBinary("kubectl"), "--kubeconfig", kubeconfig, "get", "--raw", "/version"]);
  return server.received !== "";
}

/**
 * Adding the proxy's CA to the bundle would hide the bundle's own fault, so those paths are
 * skipped.
 */
const pathsFor = ({ trusted }) =>
  Object.entries(PATHS).filter(([, { trustsProxy }]) => !(trustsProxy && trusted));

for (const [what, [certificate, cause]] of Object.entries(IMPOSTORS)) {
  Deno.test(`a server receives nothing if its certificate is: ${what}`, async () => {
    assert.equal(await kubectlAccepts(certificate), false);
    using server = await startServer(certificate);
    for (const [how, path] of Object.entries(PATHS)) {
      const error = await errorOf(path, server, certificate.trusted);
      assert.equal(server.received, "", how);
      assert.match(error, /is not trusted/, `${how}: ${error}`);
      if (!path.trustsProxy) assert.match(error, cause, `${how}: ${error}`);
    }
  });

  Deno.test(`an HTTPS proxy receives nothing if its certificate is: ${what}`, async () => {
    using proxy = await startServer(certificate);
    for (const cluster of [{}, named]) {
      const path = { cluster: { ...cluster, "proxy-url": proxy.url.replace("//", "//edge:pw@") } };
      const error = await errorOf(
        path,
        { url: "https://127.0.0.1:7443" },
        certificate.trusted,
      );
      assert.equal(proxy.received, "");
      assert.match(error, /is not trusted/);
    }
  });
}

for (const [what, certificate] of Object.entries(GENUINE)) {
  Deno.test(`a server is trusted if its certificate is: ${what}`, async () => {
    assert.equal(await kubectlAccepts(certificate), true);
    for (const [how, path] of Object.entries(PATHS)) {
      using server = await startServer(certificate);
      assert.equal(await errorOf(path, server, certificate.trusted), undefined, how);
      assert.match(server.received, /Bearer secret/, how);
    }
  });
}

for (const [what, [certificate, fix]] of Object.entries(UNVERIFIABLE)) {
  Deno.test(`the fix is named for a certificate that only kubectl accepts: ${what}`, async () => {
    assert.equal(await kubectlAccepts(certificate), true);
    using server = await startServer(certificate);
    for (const [how, path] of pathsFor(certificate)) {
      const error = await errorOf(path, server, certificate.trusted);
      assert.equal(server.received, "", how);
      assert.match(error, fix, `${how}: ${error}`);
    }
  });
}

const EVERY_CERTIFICATE = {
  ...GENUINE,
  ...Object.fromEntries(
    Object.entries({ ...IMPOSTORS, ...UNVERIFIABLE }).map(([what, [each]]) => [what, each]),
  ),
};

for (const [how, path] of Object.entries(PATHS).filter(([, each]) => !each.trustsProxy)) {
  Deno.test(`insecure-skip-tls-verify accepts any certificate: ${how}`, async () => {
    const unverified = {
      "insecure-skip-tls-verify": true,
      "certificate-authority-data": undefined,
    };
    const insecure = { ...path, cluster: { ...path.cluster, ...unverified } };
    for (const [what, certificate] of Object.entries(EVERY_CERTIFICATE)) {
      using server = await startServer(certificate);
      assert.equal(await errorOf(insecure, server), undefined, what);
      assert.match(server.received, /Bearer secret/, what);
    }
  });
}

Deno.test("a server that was once accepted unverified is not trusted afterwards", async () => {
  using server = await startServer(IMPOSTORS["a namesake CA"][0]);
  const unverified = { "insecure-skip-tls-verify": true, "certificate-authority-data": undefined };
  assert.equal(await errorOf({ cluster: { ...named, ...unverified } }, server), undefined);
  server.received = "";
  assert.match(await errorOf({ cluster: named }, server), /is not trusted/);
  assert.equal(server.received, "");
});

const der = new X509Certificate(genuine.own).raw;
const COPIES = {
  "as it is": der,
  "with a byte after it": Buffer.concat([der, Buffer.of(0)]),
  "with its length spelt the long way": Buffer.concat([Buffer.of(0x30, 0x83, 0), der.subarray(2)]),
};
const keylessPaths = Object.entries(PATHS).filter(([, { use }]) => use !== USES.events);

for (const [what, copy] of Object.entries(COPIES)) {
  Deno.test(`the server's own certificate, ${what}, is no use without its key`, async () => {
    using server = await startKeylessServer([copy], version1User.key);
    const url = server.url.replace("127.0.0.1", SERVER_ADDRESS);
    for (const [how, path] of keylessPaths) {
      const error = await errorOf(path, { url });
      assert.equal(server.requests, 0, how);
      assert.match(error, /is not trusted/, `${how}: ${error}`);
    }
  });
}

Deno.test("the keyless server receives requests once it has the key", async () => {
  using server = await startKeylessServer([der], genuine.key);
  for (const cluster of [{}, named]) {
    const before = server.requests;
    await errorOf({ cluster }, server);
    assert.ok(server.requests > before);
  }
});
