/** Kubeconfigs as people and tools write them. Both kubectl and edgeproxy must accept each one. */
import assert from "node:assert/strict";
import { kubeBinary, must, sharedApiServer } from "../lab/mod.ts";
import { base64Of, listOnce } from "./harness.ts";
import { startMock } from "./mock_server.ts";

const api = await sharedApiServer();
const caField = `certificate-authority: ${api.caFile}`;
const kubeconfig = (cluster = `server: "${api.url}", ${caField}`) =>
  `apiVersion: v1
kind: Config
current-context: lab
contexts: [{ name: lab, context: { cluster: lab, user: lab } }]
users: [{ name: lab, user: { token: ${api.tokens.proxy} } }]
clusters: [{ name: lab, cluster: { ${cluster} } }]
`;

function file(text) {
  const path = Deno.makeTempFileSync({ dir: api.directory });
  Deno.writeTextFileSync(path, text);
  return path;
}
const bundleWith = (body) =>
  file(
    `-----BEGIN CERTIFICATE-----\n${body}\n-----END CERTIFICATE-----\n` +
      Deno.readTextFileSync(api.caFile),
  );
const trusting = (field) => kubeconfig(`server: "${api.url}", ${field}`);

async function bothList(text) {
  const path = file(text);
  const flags = [`--kubeconfig=${path}`, `--cache-dir=${api.directory}/cache`];
  await must([kubeBinary("kubectl"), ...flags, "get", "--raw", "/api/v1/services"]);
  return await listOnce(path);
}

const FORMS = {
  "a trailing ---": `${kubeconfig()}---\n`,
  "a leading --- and a trailing comment": `---\n${kubeconfig()}---\n# Made by a tool\n`,
  "a repeated key": kubeconfig(`server: "https://127.0.0.1:1", server: "${api.url}", ${caField}`),
  "yes for true": trusting("insecure-skip-tls-verify: yes"),
  "off for false": trusting(`insecure-skip-tls-verify: off, ${caField}`),
  "a merge key": `base: &base { ${caField} }\n${kubeconfig(`<<: *base, server: "${api.url}"`)}`,
  "a block that is no certificate": trusting(`certificate-authority: ${bundleWith("AAAA")}`),
  "a block that is not base64": trusting(`certificate-authority: ${bundleWith("!? no")}`),
  "a bad block in its data": trusting(
    `certificate-authority-data: ${base64Of(bundleWith("AAAA"))}`,
  ),
  "Windows line ends and a BOM": `\ufeff${kubeconfig().replaceAll("\n", "\r\n")}`,
};
for (const [what, text] of Object.entries(FORMS)) {
  Deno.test(`a kubeconfig with ${what} is read as kubectl reads it`, async () => {
    assert.ok((await bothList(text)).some(({ key }) => key === "default/kubernetes"));
  });
}

Deno.test("a server with no scheme, and no TLS field, is plain HTTP as for kubectl", async () => {
  using mock = startMock();
  assert.deepEqual(await bothList(kubeconfig(`server: "${new URL(mock.url).host}"`)), []);
});

Deno.test("a server with no scheme but a CA is HTTPS, although kubectl would ignore the CA", async () => {
  const path = file(kubeconfig(`server: "${new URL(api.url).host}", ${caField}`));
  assert.ok((await listOnce(path)).some(({ key }) => key === "default/kubernetes"));
});
