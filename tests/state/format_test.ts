import assert from "node:assert/strict";
import { crc32 } from "node:zlib";
import * as fc from "fast-check";
import { isRecord } from "../../mod/state/validate.ts";
import { parseAddress } from "../../rules/model/address.ts";
import { nodeFromApi, serviceFromApi, sliceFromApi } from "../../rules/model/from_api.ts";
import { captureLog } from "../log/captured_log.ts";
import { disk, service, services, sorted } from "./samples.ts";

const FIXTURE = new URL("../saved/version_1/state", import.meta.url);

const isValid = (object) => isRecord({ batch: 0, put: [object], delete: [] });

/** Saves each state in turn, and returns the file and its length after each. */
async function history(dir, states) {
  const { save } = dir.start();
  const ends = [];
  for (const state of states) ends.push(await save(state).then(dir.size));
  return { bytes: Deno.readFileSync(dir.file), ends };
}

Deno.test("a file of version 1 loads", () => {
  using dir = disk();
  Deno.mkdirSync(dir.settings.directory);
  Deno.copyFileSync(FIXTURE, dir.file);
  const { objects, rebooted } = dir.read();
  assert.equal(rebooted, true);
  assert.deepEqual(objects.map(({ kind, key }) => `${kind} ${key}`), [
    "Service shop/web",
    "EndpointSlice shop/web-1",
    "Node node-a",
    "ServiceCIDR kubernetes",
  ]);
  assert.deepEqual(objects[0].ports, [{
    name: "http",
    protocol: "tcp",
    port: 80,
    nodePort: 30080,
  }]);
  assert.deepEqual(objects[1].endpoints, [
    { address: "10.244.1.5", state: "terminating", node: "node-a" },
    { address: "10.244.2.6", state: "ready", node: "node-b", forZones: ["b"] },
  ]);
});

Deno.test("the checksum is zlib's CRC-32", async () => {
  using dir = disk();
  await dir.start().save([service("größe")]);
  const line = Deno.readTextFileSync(dir.file).split("\n")[1];
  assert.equal(parseInt(line.slice(0, 8), 16), crc32(line.slice(9)));
});

Deno.test("a file cut anywhere loads as a whole earlier state, or not at all", async () => {
  captureLog();
  using dir = disk();
  // The first two take several records each.
  const states = [services(450, 1), services(250, 2), [...services(250, 2), service("last")]];
  const { bytes, ends } = await history(dir, states);
  const lineEnds = bytes.keys().filter((i) => bytes[i] === 10).toArray();
  assert.ok(lineEnds.length >= 8);
  for (const length of lineEnds.flatMap((end) => [end - 9, end, end + 1])) {
    Deno.writeFileSync(dir.file, bytes.subarray(0, length));
    const expected = states[ends.findLastIndex((end) => end <= length)];
    assert.deepEqual(dir.read()?.objects, expected, `cut at ${length}`);
  }
});

Deno.test("a hole in the last batch loses that batch, and the next write fixes the file", async () => {
  using dir = disk();
  const { bytes, ends } = await history(dir, [services(450, 1), services(450, 2)]);
  Deno.writeFileSync(dir.file, bytes.fill(0, ends[0] + 100, ends[0] + 4196));
  const { saved, save } = dir.start();
  assert.deepEqual(saved.objects, services(450, 1));
  await save([...services(450, 1), service("new")]);
  assert.deepEqual(sorted(dir.read().objects), sorted([...services(450, 1), service("new")]));
});

Deno.test("a changed byte before the last batch makes the file damaged", async () => {
  captureLog();
  using dir = disk();
  const states = [1, 2, 3, 4].map((port) => [service("a", port)]);
  const { bytes, ends } = await history(dir, states);
  for (let i = 0; i < ends[1]; i++) {
    Deno.writeFileSync(dir.file, bytes.with(i, bytes[i] ^ 1));
    assert.equal(dir.read(), undefined, `byte ${i}`);
  }
});

Deno.test("a malformed value is refused although its checksum is right", async () => {
  const slice = (endpoint) => ({
    kind: "EndpointSlice",
    key: "default/a",
    service: "default/a",
    family: "ip",
    ports: [],
    endpoints: [endpoint],
  });
  assert.ok(isValid(slice({ address: "10.0.0.1", state: "ready" })));
  const addresses = ["010.0.0.1", "example.com", "127.0.0.1", "1::2::3", "1:2:3:4::5:6:7:8", 7];
  const malformed = [
    null,
    { ...service("a"), kind: "Pod" },
    { ...service("a"), sourceRanges: ["10.0.0.1/8"] },
    { ...service("a"), affinitySeconds: -1 },
    { ...service("a"), ports: [{ name: "", protocol: "icmp", port: 1 }] },
    ...[0, 65536, 1.5, "80"].map((port) => service("a", port)),
    ...addresses.map((address) => ({ ...service("a"), clusterIPs: [address] })),
    slice({ address: "fd00::1", state: "ready" }),
    slice({ address: "10.0.0.1" }),
    { kind: "Node", key: "node-a", addresses: [] },
  ];
  for (const object of malformed) assert.ok(!isValid(object), JSON.stringify(object));

  const log = captureLog();
  using dir = disk();
  await dir.start().save([service("a", 65536)]);
  assert.equal(dir.read(), undefined);
  assert.match(log.join(), /invalid value/);
});

Deno.test("whatever the model keeps of an API object is valid saved state", async () => {
  const ip = fc.oneof(fc.ipV4(), fc.ipV4Extended(), fc.ipV6(), fc.string({ minLength: 1 }));
  const cidr = fc.tuple(ip, fc.nat(130)).map((parts) => parts.join("/"));
  const port = fc.record({ port: fc.nat(70_000), nodePort: fc.nat(70_000) });
  const property = fc.property(
    fc.array(ip),
    fc.array(cidr),
    fc.array(port),
    fc.oneof(fc.domain(), fc.string(), fc.stringMatching(/^[a-z.-]{1,70}$/)),
    (ips, cidrs, ports, name) => {
      const metadata = { name: "a", labels: { "kubernetes.io/service-name": "a" } };
      const endpoints = ips.map((address) => ({ addresses: [address], hostname: name }));
      const spec = {
        clusterIP: "10.0.0.1",
        clusterIPs: ips,
        ports,
        loadBalancerSourceRanges: cidrs,
      };
      const addresses = ips.map((address) => ({ type: "InternalIP", address }));
      const objects = [
        serviceFromApi({ metadata, spec }),
        serviceFromApi({ metadata, spec: { type: "ExternalName", externalName: name } }),
        serviceFromApi({ metadata, spec: { clusterIP: "None", publishNotReadyAddresses: true } }),
        nodeFromApi({ metadata, spec: { podCIDRs: cidrs }, status: { addresses } }),
        sliceFromApi({ metadata, addressType: "IPv4", ports, endpoints }),
        sliceFromApi({ metadata, addressType: "IPv6", ports, endpoints }),
      ];
      for (const object of JSON.parse(JSON.stringify(objects))) assert.ok(isValid(object));
    },
  );
  await fc.assert(property, { seed: 1, numRuns: 500 });
});

Deno.test("no text passes for an address that the parser would refuse", async () => {
  const text = fc.array(fc.constantFrom("", "0", "a", "fd00", "12345"), { maxLength: 10 })
    .map((groups) => groups.join(":"));
  const property = fc.property(text, (address) => {
    const node = { kind: "Node", key: "a", addresses: [address], podCIDRs: [] };
    return !isValid(node) || parseAddress(address) !== undefined;
  });
  await fc.assert(property, { seed: 1, numRuns: 5000 });
});
