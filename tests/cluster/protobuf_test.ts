import assert from "node:assert/strict";
import * as fc from "fast-check";
import { PROTOBUF } from "../../mod/sources/cluster/api_messages.ts";
import { ProtobufListParser } from "../../mod/sources/cluster/list_parser.ts";
import { resourcesOf } from "../../mod/sources/cluster/resources.ts";
import { service, sharedApiServer, slice } from "../lab/mod.ts";

const api = await sharedApiServer();
const client = Deno.createHttpClient({ caCerts: [Deno.readTextFileSync(api.caFile)] });
const resources = resourcesOf("node-a").filter(({ message }) => message);

const annotations = {
  "endpoints.kubernetes.io/last-change-trigger-time": "2026-01-02T03:04:05.678Z",
  long: "é€".repeat(40_000),
};
const hints = { forZones: [{ name: "a" }, { name: "b" }], forNodes: [{ name: "node-a" }] };
await api.apply(
  service("plain", { endpoints: ["a1", "b1"] }),
  service("headless", { clusterIP: "None", families: [4] }),
  service("full", {
    metadata: { annotations },
    protocols: ["TCP", "UDP", "SCTP"],
    nodePort: 30080,
    externalIPs: ["192.0.2.1", "2001:db8::1"],
    ingress: [{ ip: "192.0.2.2" }, { ip: "192.0.2.3", ipMode: "Proxy" }, { hostname: "lb.test" }],
    loadBalancerSourceRanges: [" 10.0.0.1/8 "],
    internalTrafficPolicy: "Local",
    externalTrafficPolicy: "Local",
    sessionAffinity: "ClientIP",
    sessionAffinityConfig: { clientIP: { timeoutSeconds: 86_399 } },
  }),
  slice("full", [
    { host: "a1", hints, zone: "a", pod: "full-0" },
    { host: "b2", targetRef: { kind: "Node", name: "node-b", uid: "1" } },
    { host: "a2", ready: false, serving: true, terminating: true },
    { host: "a3", ready: false, serving: false, terminating: true },
    { host: "b1", ready: null },
  ], { metadata: { annotations }, ports: [{ name: "all" }, { port: 65_535 }] }),
  slice("empty", [], { ports: [] }),
);

async function listBytes({ path }) {
  const headers = { accept: PROTOBUF, authorization: `Bearer ${api.tokens.proxy}` };
  return await (await fetch(api.url + path, { client, headers })).bytes();
}

function parse({ message }, bytes, size = bytes.length || 1) {
  const items = [];
  const parser = new ProtobufListParser(message, (item) => items.push(item));
  for (let at = 0; at < bytes.length; at += size) parser.push(bytes.subarray(at, at + size));
  parser.end();
  return items;
}

/** `value`, which fails when a field that `message` does not decode is read from it. */
function guarded(value, message) {
  if (typeof message === "string" || !value) return value;
  if (Array.isArray(value)) return value.map((each) => guarded(each, message));
  return new Proxy(value, {
    get(target, name) {
      const field = message.find((each) => each?.name === name);
      assert.ok(field, `Add the field "${name}" to api_messages.ts`);
      return guarded(target[name], field.type);
    },
  });
}

for (const resource of resources) {
  const { kind, path, message, fromApi } = resource;

  Deno.test(`a list of ${kind}s gives the same model as protobuf and as JSON, in any chunks`, async () => {
    const { items } = await api.call("GET", path);
    const expected = items.map((item) => fromApi(guarded(item, message)));
    assert.ok(expected.length >= 4);
    const bytes = await listBytes(resource);
    for (const size of [1, 7, 1000, 65_536, bytes.length]) {
      assert.deepEqual(parse(resource, bytes, size).map((item) => fromApi(item)), expected);
    }
  });
}

Deno.test("a protobuf list that is cut off anywhere is refused", async () => {
  const [resource] = resources;
  const bytes = await listBytes({ path: `${resource.path}?fieldSelector=metadata.name!=full-v4` });
  // The envelope ends with two empty fields.
  for (let length = 0; length < bytes.length - 4; length++) {
    assert.throws(() => parse(resource, bytes.subarray(0, length)), /cut off/);
  }
});

Deno.test("damaged protobuf is parsed or refused, and never hangs the parser", async () => {
  const [resource] = resources;
  const bytes = await listBytes({ path: `${resource.path}?fieldSelector=metadata.name=plain-v4` });
  const damage = fc.array(fc.tuple(fc.nat(bytes.length - 1), fc.nat(255)), { minLength: 1 });
  let refused = 0;
  const property = fc.property(damage, (edits) => {
    const damaged = bytes.slice();
    for (const [at, value] of edits) damaged[at] = value;
    try {
      parse(resource, damaged, 100);
    } catch (error) {
      assert.match(error.message, /not a Kubernetes list|over the limit/);
      refused++;
    }
  });
  fc.assert(property, { seed: 1, numRuns: 1000 });
  assert.ok(refused > 100);
});
