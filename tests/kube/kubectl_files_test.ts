/** Kubeconfigs as people and tools write them. kubectl and edgeproxy must both get through. */
import assert from "node:assert/strict";
import { kubeBinary, must, sharedApiServer } from "../lab/mod.ts";
import { base64Of, listOnce } from "./harness.ts";
import { startMock } from "./mock_server.ts";

const api = await sharedApiServer();
const authority = `certificate-authority: ${api.caFile}`;
const kubeconfig = (cluster = `server: "${api.url}", ${authority}`) =>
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
  "a repeated key": kubeconfig(`server: "https://127.0.0.1:1", server: "${api.url}", ${authority}`),
  "yes for true": trusting("insecure-skip-tls-verify: yes"),
  "off for false": trusting(`insecure-skip-tls-verify: off, ${authority}`),
  "a merge key": `base: &base { ${authority} }\n${kubeconfig(`<<: *base, server: "${api.url}"`)}`,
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

Deno.test("a server with no scheme, and no word of TLS, is plain HTTP as for kubectl", async () => {
  using mock = startMock();
  assert.deepEqual(await bothList(kubeconfig(`server: "${new URL(mock.url).host}"`)), []);
});

Deno.test("beside an authority it is HTTPS, although kubectl would drop the authority", async () => {
  const path = file(kubeconfig(`server: "${new URL(api.url).host}", ${authority}`));
  assert.ok((await listOnce(path)).some(({ key }) => key === "default/kubernetes"));
});
