import assert from "node:assert/strict";
import { describeError, OperatorError } from "../../../mod/log/operator_error.ts";
import { MAX_FILE_BYTES } from "../../../mod/sources/manifests/manifest_file.ts";
import { openManifests } from "../../../mod/sources/manifests/source.ts";
import { must } from "../../lab/mod.ts";
import { captureLog } from "../../log/captured_log.ts";
import { documents, folderOf, service, slice } from "./samples.ts";

async function list(files) {
  using folder = folderOf(files);
  return await openManifests(folder.path, "node-a").list();
}

const keys = async (files) => (await list(files)).map(({ kind, key }) => `${kind} ${key}`);

const refusal = (expected) => (error) => {
  assert.ok(error instanceof OperatorError, error.stack);
  assert.equal(error.exitStatus, 2);
  assert.match(describeError(error), expected);
  return true;
};

const item = (name) => ({
  metadata: { name, creationTimestamp: null, uid: null, labels: { version: 1 } },
  spec: { clusterIPs: ["10.96.0.5"], ports: [{ port: 80 }], externalIPs: null },
});
const json = (name) => JSON.stringify({ apiVersion: "v1", kind: "Service", ...item(name) });

Deno.test("manifests get the API server's defaults", async () => {
  const sticky = `${service("web")}  sessionAffinity: ClientIP\n`;
  const objects = await list({ "web.yaml": documents(sticky, slice("web")) });
  assert.deepEqual(JSON.parse(JSON.stringify(objects)), [{
    kind: "Service",
    key: "default/web",
    created: 0,
    clusterIPs: ["10.96.0.5"],
    ports: [{ name: "", protocol: "tcp", port: 80 }],
    affinitySeconds: 10800,
  }, {
    kind: "EndpointSlice",
    key: "default/web-1",
    service: "default/web",
    family: "ip",
    ports: [{ name: "", protocol: "tcp", port: 8080 }],
    endpoints: [{ address: "10.244.1.5", state: "ready" }],
  }]);
});

Deno.test("every way of putting two Services in a file reads alike", async () => {
  const both = documents(service("a"), service("b"));
  const forms = {
    "documents": `# Ours\n---\n${service("a")}--- # next\n---\n${service("b")}...\n---\n`,
    "directives": `%YAML 1.2\n---\n${service("a")}...\n%YAML 1.2\n---\n${service("b")}`,
    "a List": `apiVersion: v1\nitems:\n- ${json("a")}\n- ${json("b")}\nkind: List\n`,
    "a ServiceList": JSON.stringify({ kind: "ServiceList", items: [item("a"), item("b")] }),
    "an array": `[\n${json("a")},\n${json("b")}\n]`,
    "a stream of JSON": `${json("a")}\n${json("b")}\n`,
    "anchors": `kind: List\nitems:\n- &a ${json("a")}\n- {<<: *a, metadata: {name: b}}\n`,
    "repeated keys": documents(
      service("a").replace("name: a", "name: overruled\n  name: a"),
      "kind: Deployment\nmetadata:\n  labels:\n    app: web\n    app: web\n",
      `kind: Secret\n${service("b")}`,
    ),
    "Windows": `\ufeff${both.replaceAll("\n", "\r\n")}`,
    "UTF-16": new Uint8Array(Uint16Array.from(`\ufeff${both}`, (c) => c.charCodeAt(0)).buffer),
  };
  for (const [form, text] of Object.entries(forms)) {
    const expected = ["Service default/a", "Service default/b"];
    assert.deepEqual(await keys({ "all.yaml": text }), expected, form);
  }
});

Deno.test("a condition may be written yes or no, as kubectl takes it", async () => {
  const states = { yes: "ready", On: "ready", y: "ready", no: "unready", OFF: "unready" };
  for (const [word, want] of Object.entries(states)) {
    const text = slice("web").replace("]}]", `], conditions: {ready: ${word}, serving: ${word}}}]`);
    const [{ endpoints }] = await list({ "web.yaml": text });
    assert.equal(endpoints[0].state, want, word);
  }
});

Deno.test("objects and files that this proxy does not use are skipped", async () => {
  const text = documents(
    "apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: web}\n",
    "apiVersion: v1\nkind: PodList\nitems: [{metadata: {name: web}}]\n",
    "apiVersion: serving.knative.dev/v1\nkind: Service\nmetadata: {name: web}\n",
    ...["Pod", "Endpoints", "ServiceAccount", "Secret"].map((kind) => `kind: ${kind}\n`),
    "apiVersion: rbac.authorization.k8s.io/v1\nkind: Role\n",
    "kind: Node\nmetadata: {name: node-b}\nspec: {podCIDR: [odd]}\n",
    "kind: Node\nmetadata: {name: node-a}\nspec: {podCIDR: 10.244.1.0/24}\n",
    "kind: ServiceCIDR\nmetadata: {name: main}\nspec: {cidrs: [10.96.0.0/16]}\n",
  );
  const litter = [".a.yaml", "a.yaml~", ".a.yaml.swp", "#a.yaml#", "a.tmp", "kustomization.yaml"];
  const files = Object.fromEntries(litter.map((name) => [name, "[broken"]));
  assert.deepEqual(await keys({ ...files, "all.yml": text, "later.yaml": "# Nothing yet\n" }), [
    "Node node-a",
    "ServiceCIDR main",
  ]);
});

Deno.test("bad input is refused with its file, line and fix", async () => {
  const web = service("web");
  const bomb = Array.from(
    { length: 12 },
    (_, i) => `a${i}: &a${i} [${Array(9).fill(i ? `*a${i - 1}` : "x")}]`,
  );
  const cases = [
    [web.replace(/ +clusterIP.*\n/, ""), /:5: Service default\/web has no spec.clusterIP. Set one/],
    [service("web", "10.96.0"), /:6: .*"10.96.0". Give an IP address/],
    [documents(slice("a"), service("b", "10.96.0.6", 70000)), /:15: .*ports\[0\].port: 70000. G/],
    [service("web", "10.96.0.5", '"80"'), /:8: .*without quotes/],
    [`${web}      protocol: tcp\n`, /:9: .*TCP, UDP, SCTP/],
    [`${web}      nodePort: 30080\n`, /:9: .*Set spec.type/],
    [`${web}    - port: 81\n`, /:9: .*a name of its own/],
    [`${web}  clusterIPs: [10.96.0.9]\n`, /:9: .*first in it/],
    [service("Web/1"), /:4: .*lower-case/],
    [web.replace("kind: Service", "kind: service"), /:2: .*Write Service/],
    [web.replace("kind: Service", "kind: Servce"), /:2: .*Write Service/],
    [web.replace("kind: Service", "kind: Service."), /:2: .*Give each object its kind/],
    [slice("web").replace("discovery.k8s.io/", ""), /:1: .*Write discovery.k8s.io\/v1/],
    [slice("web").replace("addressType: IPv4\n", ""), /has no addressType. Give one of IPv4/],
    [`kind: List\nitems:\n- ${json("a")}\n- kind: Service\n  metadata: {}\n`, /:[45]: .*has no/],
    [`{"kind": "List",\n"items": [\n${json("a")},\n${json("b").replace("80", "0")}]}`, /:4: /],
    [documents(web, "kind: Service\nspec: [unclosed"), /:11: .*Fix the YAML/],
    ["error: the server has asked for credentials\n", /:1: .*has no kind/],
    ["just words", /:1: .*has no kind/],
    ["", /:1: the file is empty/],
    [bomb.join("\n"), /aliases expand to over 1000000/],
    [`a: &a x\nb: [${Array(10_001).fill("*a")}]`, /fewer aliases/],
    ["a: &a [*a]", /less nesting/],
    ["[".repeat(100_000), /less nesting/],
    ["[".repeat(100_000) + "]".repeat(100_000), /deeper than 100/],
  ];
  for (const [text, expected] of cases) {
    const listing = list({ "good.yaml": service("good"), "web.yaml": text });
    await assert.rejects(listing, refusal(expected));
    await assert.rejects(listing, /web\.yaml:\d+: /);
  }
});

Deno.test("a path that is missing, and a file that is too large, are refused", async () => {
  using folder = folderOf({ "big.yaml": "" });
  Deno.truncateSync(`${folder.path}/big.yaml`, MAX_FILE_BYTES + 1);
  await assert.rejects(openManifests(folder.path, "n").list(), refusal(/big.yaml.*limit/));
  await assert.rejects(openManifests(`${folder.path}/x`, "n").list(), refusal(/no such file/));
});

Deno.test("a pipe in the folder is not read", async () => {
  using folder = folderOf({ "web.yaml": service("web") });
  await must(["mkfifo", `${folder.path}/pipe.yaml`]);
  assert.equal((await openManifests(folder.path, "n").list()).length, 1);
});

Deno.test("of two files with one object the later name wins, with a warning", async () => {
  const log = captureLog();
  const objects = await list({ "b.yaml": service("web", "10.96.0.2"), "a.yaml": service("web") });
  assert.deepEqual(objects.map(({ clusterIPs }) => clusterIPs), [["10.96.0.2"]]);
  assert.match(log.join(), /Service default\/web is in both .*a.yaml and .*b.yaml/);
});

Deno.test("a missing field that only a cluster would fill in is reported", async () => {
  const log = captureLog();
  const orphan = slice("web").replace(/, labels.*/, "}");
  const [web] = await list({ "a.yaml": documents(`${service("web")}  type: NodePort\n`, orphan) });
  assert.match(web.flaws[0], /Port 80 has no nodePort/);
  assert.match(log.join(), /web-1 .* belongs to no Service/);
});
