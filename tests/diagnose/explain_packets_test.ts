import assert from "node:assert/strict";
import * as fc from "fast-check";
import {
  address,
  clusterIp,
  POD_BRIDGE,
  POD_INTERFACE_PREFIX,
  podGateway,
  ports,
  service,
  startLab,
} from "../lab/mod.ts";
import { ask } from "./helpers.ts";

const SEED = Number(Deno.env.get("SEED") ?? 20_250_611);
const RUNS = Number(Deno.env.get("RUNS") ?? 2);
const PODS = ["a1", "a2", "b1", "b2"];
const NAMES = ["s0", "s1", "s2", "s3", "s4", "s5"];
const outsideIp = (n, family) => family === 4 ? `192.0.2.${n}` : `2001:db8::${n}`;
const both = (of) => [of(4), of(6)];

const anEndpoint = fc.record({
  host: fc.constantFrom(...PODS, "a1", "node-a"),
  state: fc.constantFrom("ready", "ready", "ready", "ready", "terminating", "unready"),
  zone: fc.constantFrom("a", "b"),
});
const aRange = fc.constantFrom(
  both((f) => `${address("ext", f)}/${f === 4 ? 32 : 128}`),
  both((f) => `${address("node-a", f)}/${f === 4 ? 32 : 128}`),
  ["10.244.0.0/16", "fd00:244::/48"],
  ["10.250.0.0/24"],
);
const aService = fc.record({
  endpoints: fc.uniqueArray(anEndpoint, {
    selector: ({ host }) => host,
    maxLength: 4,
    size: "max",
  }),
  hinted: fc.boolean(),
  internalTrafficPolicy: fc.constantFrom("Cluster", "Cluster", "Local"),
  externalTrafficPolicy: fc.constantFrom("Cluster", "Local"),
  sessionAffinity: fc.constantFrom("None", "None", "ClientIP"),
  ranges: fc.array(aRange, { maxLength: 2 }),
  // There are few addresses for many Services, so that some Services conflict.
  externalIp: fc.integer({ min: 1, max: 8 }),
  ingressIp: fc.integer({ min: 6, max: 14 }),
  year: fc.integer({ min: 2020, max: 2022 }),
});
const aConnection = fc.record({
  client: fc.constantFrom("a1", "a3", "node-a", "ext", "ext", "b1"),
  family: fc.constantFrom(4, 6),
  protocol: fc.constantFrom("tcp", "tcp", "udp"),
  to: fc.constantFrom(
    ...["clusterIp", "nodePort", "ingress", "external"].flatMap((each) => [each, each, each]),
    ...["wrongPort", "unallocated", "pod", "gateway", "localhost", "localhost"],
  ),
  index: fc.nat(NAMES.length - 1),
}).map((each) => each.to === "localhost" ? { ...each, client: "node-a" } : each);

function objectsOf({ endpoints, hinted, ranges, externalIp, ingressIp, year, ...spec }, i) {
  return service(NAMES[i], {
    ...spec,
    metadata: { creationTimestamp: `${year}-01-01T00:00:00Z` },
    ports: ports({ port: 80, targetPort: 8080, nodePort: 30_080 + i }),
    externalIPs: both((f) => outsideIp(externalIp, f)),
    ingress: both((f) => outsideIp(ingressIp, f)),
    loadBalancerSourceRanges: ranges.flat(),
    endpoints: endpoints.map(({ host, state, zone }) => ({
      host,
      ready: state === "ready",
      serving: state !== "unready",
      terminating: state === "terminating",
      hints: hinted ? { forZones: [{ name: zone }] } : undefined,
    })),
  });
}

function destinationOf({ client, to, family, index }, services) {
  const nodePort = 30_080 + index;
  // Only a node's own address leads node-b's pods to node-a.
  return {
    clusterIp: [clusterIp(NAMES[index], family), 80],
    nodePort: [address("node-a", family), nodePort],
    ingress: [outsideIp(services[index].ingressIp, family), 80],
    external: [outsideIp(services[index].externalIp, family), 80],
    wrongPort: [clusterIp(NAMES[index], family), 81],
    unallocated: [clusterIp("unallocated", family), 80],
    pod: [address("a2", family), 8080],
    gateway: [podGateway("node-a", family), nodePort],
    localhost: [family === 4 ? "127.0.0.1" : "::1", nodePort],
  }[client === "b1" ? "nodePort" : to];
}

/** Maps each result that the trace allows to the source address that the endpoint should see. */
function predictions(trace, connection) {
  const { to, family } = connection;
  if (["refused", "dropped"].includes(trace.outcome)) return new Map([[trace.outcome]]);
  if (trace.outcome === "untouched") {
    return new Map([to === "pod" ? [`${address("a2", family)}:8080`, trace.source] : ["refused"]]);
  }
  return new Map(
    trace.endpoints.filter(({ share }) => share > 0).map((each) =>
      each.repliesMayBypass ? ["timeout"] : [`${each.address}:${each.port}`, each.sees]
    ),
  );
}

async function check(lab, connection, services, seen) {
  const { client, family, protocol } = connection;
  const [ip, port] = destinationOf(connection, services);
  const target = `${family === 4 ? ip : `[${ip}]`}:${port}`;
  const from = client === "node-a" ? "node" : address(client, family);
  const explain = () => ask(lab, { command: "explain", target, from, protocol });

  const send = async (trace) => {
    const allowed = predictions(trace, connection);
    const timeoutMs = allowed.has("timeout") ? allowed.size > 1 ? 300 : 100 : 5000;
    const got = allowed.has("dropped")
      ? { who: await lab.fate(client, ip, { port, protocol }) }
      : await lab.probe(client, ip, { port, protocol, timeoutMs });
    const end = got.address ? `${got.address}:${got.port}` : got.who;
    const details = `${JSON.stringify(got)}, but ${JSON.stringify(trace, null, 1)}`;
    assert.ok(allowed.has(end), details);
    if (allowed.get(end)) assert.equal(got.source, allowed.get(end), details);
    seen.add(trace.outcome);
    for (const { inUse, masqueraded } of trace.endpoints) {
      if (inUse) seen.add(`masqueraded ${masqueraded}`);
    }
    return [end, allowed];
  };

  const trace = await explain();
  const [first, allowed] = await send(trace);
  if (trace.steps.some(({ topic }) => topic === "affinity")) {
    // Now that the client has an endpoint, the answer must name that one alone.
    const again = await explain();
    if (trace.outcome === "forwarded") assert.equal(predictions(again, connection).size, 1);
    assert.equal((await send(again))[0], first);
    return;
  }
  // With at most four endpoints, 100 tries miss one about once in 10^12.
  const missing = new Set([...allowed.keys()].filter((end) => end !== first));
  for (let i = 0; missing.size && i < 100; i++) missing.delete((await send(trace))[0]);
  assert.deepEqual([...missing], [], `Never reached, by ${JSON.stringify(trace, null, 1)}`);
}

/** One client's connections share its affinity entry, so they are made one at a time. */
async function checkAll(lab, connections, services, seen) {
  const queues = Map.groupBy(
    connections,
    ({ client, family, protocol }) => `${client} ${family} ${protocol}`,
  );
  const results = await Promise.allSettled([...queues.values()].map(async (queue) => {
    for (const connection of queue) await check(lab, connection, services, seen);
  }));
  for (const { reason } of results) if (reason) throw reason;
}

const WITH_LOCALHOST = { nodePortAddresses: ["primary", "localhost"] };
const SETUPS = {
  "pods are detected by clusterCIDR": { config: WITH_LOCALHOST },
  "pods are detected by the Node's range": {
    config: { detectLocalMode: "NodeCIDR", nodePortAddresses: ["0.0.0.0/0", "::/0"] },
  },
  "pods are detected by their bridge": {
    bridged: true,
    config: { detectLocalMode: "BridgeInterface", detectLocal: { bridgeInterface: POD_BRIDGE } },
  },
  "pods are detected by their interfaces' names": {
    config: {
      detectLocalMode: "InterfaceNamePrefix",
      detectLocal: { interfaceNamePrefix: POD_INTERFACE_PREFIX },
    },
  },
  "pods cannot be detected": { config: { clusterCIDR: "", ...WITH_LOCALHOST } },
  "all is masqueraded": { config: { nftables: { masqueradeAll: true } } },
};

for (const [i, [setup, options]] of Object.entries(SETUPS).entries()) {
  Deno.test(`explain says where real packets end when ${setup}`, async () => {
    await using lab = await startLab([], options);
    const seen = new Set();
    const exactly = (each, length) => fc.array(each, { minLength: length, maxLength: length });
    await fc.assert(
      fc.asyncProperty(
        exactly(aService, NAMES.length),
        exactly(aConnection, 40),
        async (services, connections) => {
          await lab.settle(services.map(objectsOf));
          // This also waits out the commit, after which the localhost ports open.
          assert.deepEqual((await ask(lab, { command: "diff" })).differences, []);
          await checkAll(lab, connections, services, seen);
        },
      ),
      { seed: SEED + i, numRuns: RUNS, endOnFailure: true, unbiased: true },
    );
    for (
      const each of [
        "forwarded",
        "refused",
        "dropped",
        "untouched",
        "masqueraded true",
        "masqueraded false",
      ]
    ) {
      assert.ok(seen.has(each), `No case was ${each}`);
    }
    assert.equal(
      seen.has("relayed"),
      options.config.nodePortAddresses?.includes("localhost") ?? false,
    );
  });
}
