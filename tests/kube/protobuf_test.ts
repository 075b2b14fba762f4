import assert from "node:assert/strict";
import * as fc from "fast-check";
import { PROTOBUF } from "../../mod/kube/protobuf.ts";
import { ProtobufListParser } from "../../mod/kube/watch/list.ts";
import { protobufEvents } from "../../mod/kube/watch/watch.ts";
import { resourcesOf } from "../../mod/sources/cluster/resources.ts";
import { node, service, serviceCidr, sharedApiServer, slice } from "../lab/mod.ts";

const api = await sharedApiServer();
const client = Deno.createHttpClient({ caCerts: [Deno.readTextFileSync(api.caFile)] });
const resources = resourcesOf("node-a");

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
  node("node-a"),
  node("node-b", { taints: [{ key: "ToBeDeletedByClusterAutoscaler", effect: "NoSchedule" }] }),
  node("bare", { addresses: [], podCIDRs: [], labels: { empty: "" } }),
  node("going", { addresses: [], podCIDRs: [], metadata: { finalizers: ["example.com/wait"] } }),
  [1, 2, 3].map((n) => serviceCidr(`more-${n}`, [`10.${n}.0.0/24`, `fd00:${n}::/112`])),
);
await api.call("DELETE", "/api/v1/nodes/going");
await api.call("PATCH", "/api/v1/nodes/bare/status", {
  status: { conditions: [{ type: "Ready", status: "Unknown" }] },
});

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

function parseEvents({ message }, bytes, size = bytes.length) {
  const events = [];
  const push = protobufEvents("watch", message, (type, object) => events.push({ type, object }));
  for (let at = 0; at < bytes.length; at += size) push(bytes.slice(at, at + size));
  return events;
}

const watchBytes = ({ path }, version = 0, query = "") =>
  listBytes({ path: `${path}?watch=1&timeoutSeconds=1&resourceVersion=${version}${query}` });

/** Generates copies of `bytes` in which some bytes are overwritten. */
const damagedCopies = (bytes) =>
  fc.array(fc.tuple(fc.nat(bytes.length - 1), fc.nat(255)), { minLength: 1 }).map((edits) => {
    const damaged = bytes.slice();
    for (const [at, value] of edits) damaged[at] = value;
    return damaged;
  });

/** Wraps `value`, so that reading a field which `message` does not decode fails the test. */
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

  Deno.test(`a watch of ${kind}s gives the same model and versions as JSON, in any chunks`, async () => {
    const digest = (object) => [object.metadata.resourceVersion, fromApi(object)];
    const expected = new Map((await api.call("GET", path)).items.map(digest));
    const bytes = await watchBytes(resource);
    for (const size of [1, 3, 7, 1000, bytes.length]) {
      const events = parseEvents(resource, bytes, size);
      assert.deepEqual(new Set(events.map(({ type }) => type)), new Set(["ADDED"]));
      assert.deepEqual(new Map(events.map(({ object }) => digest(object))), expected);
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
  let refused = 0;
  const property = fc.property(damagedCopies(bytes), (damaged) => {
    try {
      parse(resource, damaged, 100);
    } catch (error) {
      assert.match(error.message, /not a Kubernetes list|over the limit/);
      refused++;
    }
  });
  await fc.assert(property, { seed: 1, numRuns: 1000 });
  assert.ok(refused > 100);
});

Deno.test("a protobuf error event has its code and message", async () => {
  // A restart empties the server's watch history.
  await api.restart();
  const [{ type, object }] = parseEvents(
    resources[0],
    await watchBytes(resources[0], 1),
  );
  assert.deepEqual([type, object.code], ["ERROR", 410]);
  assert.match(object.message, /too old/);
});

Deno.test("a frame that is too long is refused by its length, and a damaged one never hangs", async () => {
  const [resource] = resources;
  assert.throws(() => parseEvents(resource, Uint8Array.of(1, 0, 0, 1)), /over the limit of 16 MiB/);
  assert.throws(() => parseEvents(resource, new Uint8Array(4)), /is not an event/);
  const bytes = await watchBytes(resource, 0, "&fieldSelector=metadata.name=plain-v4");
  assert.deepEqual(parseEvents(resource, bytes.subarray(0, -1)), []);
  const property = fc.property(damagedCopies(bytes), (damaged) => {
    try {
      parseEvents(resource, damaged, 100);
    } catch (error) {
      assert.match(error.message, /is not an event|over the limit/);
    }
  });
  await fc.assert(property, { seed: 1, numRuns: 1000 });
});
