/** No manifest, configuration file or kubeconfig may exhaust memory or flood the log. */
import assert from "node:assert/strict";
import { readConfigFile } from "../../../mod/config/config_file.ts";
import { Given } from "../../../mod/config/given.ts";
import { loadSettings } from "../../../mod/config/load.ts";
import { TABLE } from "../../../mod/config/table/table.ts";
import { SCHEMA } from "../../../mod/features.ts";
import { readKubeconfig } from "../../../mod/kube/credentials/kubeconfig.ts";
import { describeError, OperatorError } from "../../../mod/log/mod.ts";
import { openManifests } from "../../../mod/sources/manifests/source.ts";
import { captureLog } from "../../log/captured_log.ts";
import { blockList, documents, folderOf, service, slice } from "./samples.ts";

const LONG = "x".repeat(100_000);
const CONFIG = "apiVersion: kubeproxy.config.k8s.io/v1alpha1\nkind: KubeProxyConfiguration\n";
const repeated = (text, count) => Array(count).fill(text).join();
const chain = (count, first, link) =>
  Array.from({ length: count }, (_, i) => `a${i}: &a${i} ${i ? link(`*a${i - 1}`) : first}\n`).join(
    "",
  );

const READERS = {
  manifest: (path) => openManifests(path, "node-a").list(),
  configuration: (path) => readConfigFile(path, []),
  kubeconfig: (path) => readKubeconfig(path),
};

async function withFile(text, use) {
  using folder = folderOf({ "file.yaml": text });
  return await use(`${folder.path}/file.yaml`);
}

async function refusalOf(text, read) {
  const error = await withFile(text, read).then(() => assert.fail("accepted"), (error) => error);
  assert.ok(error instanceof OperatorError, error.stack.slice(0, 1000));
  const message = describeError(error);
  assert.ok(message.length < 1500, message.slice(0, 1000));
  return message;
}

const BOMBS = [
  [
    chain(5, LONG.repeat(9), (alias) => `[${repeated(alias, 3)}]`),
    /over 32 MiB of text.*fewer aliases/,
  ],
  [
    chain(5, `[${repeated(0, 50_000)}]`, (alias) => `[${repeated(alias, 3)}]`),
    /over 1000000 values/,
  ],
  [
    chain(5, `{a: [${repeated(0, 50_000)}]}`, (a) => `{<<: [${repeated(a, 3)}]}`),
    /over 1000000 values/,
  ],
  [
    chain(15, "x", (a) => `${"[".repeat(9)}${a}${"]".repeat(9)}`),
    /with its aliases, nesting is deeper than \d+/,
  ],
  ["a: &a {b: *a}", /an alias is inside what it stands for/],
  [`a: &a x\nb: [${repeated("*a", 10_001)}]`, /there are over \d+ aliases. Write it with fewer/],
  [`a: ${"[".repeat(100_000)}`, /nesting is deeper than \d+ levels/],
  [`a: [${repeated(0, 260_000)}]`, /over the limit of 250000 lines and values. Make it smaller/],
  [`{"a": [${repeated(0, 260_000)}]}`, /over the limit of 250000 lines and values/],
  [`a: "${"\\n".repeat(260_000)}"`, /over the limit of 250000 lines and values/],
  [`a: *${LONG}`, /unidentified alias "x+\.\.\./],
  [`a: !${LONG} b`, /unknown scalar tag/],
];

for (const [kind, read] of Object.entries(READERS)) {
  Deno.test(`a ${kind} that expands past a limit is refused with the cause and the fix`, async () => {
    for (const [text, expected] of BOMBS) assert.match(await refusalOf(text, read), expected);
  });
}

Deno.test("a manifest is refused for a long string aliased often, and for a huge object", async () => {
  const aliased = `x: &x ${LONG.repeat(10)}\n${service("web")}  clusterIPs: [${
    repeated("*x", 1000)
  }]`;
  const cases = [
    [aliased, /:10: aliases expand to over 32 MiB/],
    [
      blockList([`{kind: Pod, a: &x ${LONG}}`, ...Array(3000).fill("{kind: Pod, a: *x}")]),
      /:339: aliases expand/,
    ],
    [
      documents(...Array(9).fill(`kind: Pod\nx: &x ${LONG}\ny: [${repeated("*x", 50)}]\n`)),
      /:27: aliases expand/,
    ],
    [blockList([service("a"), `kind: Pod\nx: ${LONG.repeat(170)}`]), /limit of 16 MiB/],
  ];
  for (const [text, expected] of cases) {
    assert.match(await refusalOf(text, READERS.manifest), expected);
  }
});

/** Yields the text once for each of its words, with that word made very long. */
function* lengthened(text) {
  for (const { 0: word, index } of text.matchAll(/[\w./-]*\w/g)) {
    yield text.slice(0, index) + word + LONG + text.slice(index + word.length);
  }
}

/** Checks the number and length of the messages about a file, whether or not it is accepted. */
async function assertBrief(text, messagesOf, most) {
  const log = captureLog();
  const messages = await withFile(text, messagesOf).catch((error) => {
    assert.ok(error instanceof OperatorError, error.stack.slice(0, 1000));
    return [describeError(error)];
  });
  assert.ok(messages.length + log.length < 60);
  for (const each of [...messages, ...log]) assert.ok(each.length < most, each.slice(0, 300));
}

Deno.test("no message about a manifest is as long as its values", async () => {
  const flaws = async (path) => (await READERS.manifest(path)).flatMap(({ flaws }) => flaws ?? []);
  const node = "kind: Node\nmetadata: {name: b, namespace: c}\nspec: {podCIDR: [d]}\n";
  const web = `${service("web")}  externalIPs: [a]\n  loadBalancerSourceRanges: [b]\n`;
  for (const text of lengthened(documents(web, slice("web"), node))) {
    await assertBrief(text, flaws, 1500);
  }
  await assertBrief(documents(...Array(500).fill(service("web"))), flaws, 1500);
});

Deno.test("no message about the configuration is as long as its values", async () => {
  const notes = (path) =>
    loadSettings(SCHEMA, new Given([[TABLE.config, { name: "--config", value: path }]])).notes
      .map(({ message }) => message);
  for (const { field } of SCHEMA.all.filter(({ field }) => field)) {
    for (const value of [LONG, `[${LONG}]`, `{? ${LONG} : true}`]) {
      const text = field.split(".").reduceRight((inner, part) => `{${part}: ${inner}}`, value);
      await assertBrief(CONFIG + text.slice(1, -1), notes, 2500);
    }
  }
  await assertBrief(`${CONFIG}? ${LONG}\n: 1`, notes, 1500);
  await assertBrief(CONFIG + chain(500, "1", () => "1"), notes, 1500);
});

Deno.test("no message about a kubeconfig is as long as its values", async () => {
  const text = `current-context: a
contexts: [{name: a, context: {cluster: b, user: c}}]
clusters: [{name: b, cluster: {server: "https://192.0.2.1", certificate-authority: ca.pem}}]
users: [{name: c, user: {exec: {command: d, apiVersion: client.authentication.k8s.io/v1}}}]
`;
  const access = (path) => [JSON.stringify(readKubeconfig(path))];
  for (const each of lengthened(text)) await assertBrief(each, access, 1500);
  const many = `contexts: [${repeated("{name: abc}", 5000)}]`;
  assert.match(await refusalOf(many, readKubeconfig), /Name one of "abc"/);
});
