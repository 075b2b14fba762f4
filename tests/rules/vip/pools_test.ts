import assert from "node:assert/strict";
import * as fc from "fast-check";
import { runRound } from "../../../mod/vip/controller/round.ts";
import { addressRequestOf } from "../../../rules/model/mod.ts";
import {
  formatAllocations,
  MAX_ALLOCATIONS,
  parseAllocations,
  planAddresses,
  poolServiceOf,
} from "../../../rules/vip/pools/mod.ts";
import { parsePool } from "../../../rules/vip/pools/range.ts";

const DUAL = { clusterIPs: ["10.96.0.1", "fd00:96::1"] };

function balancer(name, { has = [], asks, ...spec } = {}) {
  const annotations = { "edgeproxy/addresses": asks };
  return {
    metadata: { name, uid: name, resourceVersion: "1", annotations },
    spec: {
      type: "LoadBalancer",
      loadBalancerClass: "edgeproxy/lan",
      clusterIPs: ["10.96.0.1"],
      ...spec,
    },
    status: { loadBalancer: { ingress: has.map((ip) => ({ ip })) } },
  };
}

/** What each Service is given, or why not. */
function outcomes(pools, services, takesClassless = false) {
  const { assignments, denials } = planAddresses(services.map(poolServiceOf), new Map(), {
    pools,
    takesClassless,
  });
  const reasons = [...denials].map(([service, { reason }]) => [service, reason]);
  return Object.fromEntries(
    [...assignments, ...reasons].map(([{ uid }, each]) => [uid, String(each)]),
  );
}

Deno.test("a pool is a CIDR, a range or one address, of unicast addresses in one family", () => {
  const good = {
    "10.0.0.5/29": "10.0.0.0/29",
    "10.0.0.5 - 10.0.0.9": "10.0.0.5-10.0.0.9",
    "10.0.0.5–10.0.0.9": "10.0.0.5-10.0.0.9",
    "FD00:0::1-fd00::f": "fd00::1-fd00::f",
    "10.0.0.5": "10.0.0.5-10.0.0.5",
  };
  for (const [text, pool] of Object.entries(good)) assert.equal(parsePool(text), pool);
  const bad = [
    "",
    "10.0.0.9-10.0.0.5",
    "10.0.0.5-9",
    "10.0.0.1-fd00::1",
    "224.0.0.0/24",
    "0.0.0.0/0",
  ];
  for (const text of bad) assert.equal(parsePool(text), undefined, text);
});

Deno.test("our annotation comes first, then the field, unless that repeats another annotation", () => {
  const asked = (annotations, loadBalancerIP) =>
    String(addressRequestOf({ metadata: { annotations }, spec: { loadBalancerIP } })?.items);
  const kubeVip = { "kube-vip.io/loadbalancerIPs": "10.0.0.1,fd00::1" };
  assert.equal(asked({ ...kubeVip, "edgeproxy/addresses": "10.0.0.3" }, "10.0.0.2"), "10.0.0.3");
  assert.equal(asked(kubeVip, "10.0.0.2"), "10.0.0.2");
  assert.equal(asked(kubeVip, "10.0.0.1"), "10.0.0.1,fd00::1");
  assert.equal(asked({ "edgeproxy/addresses": " " }), "undefined");
});

Deno.test("the next free address is never one that is asked for, in use, or likely a subnet's edge", () => {
  const services = [
    balancer("a"),
    balancer("b", DUAL),
    balancer("c", { asks: "10.0.0.254" }),
    balancer("other", { loadBalancerClass: "example.com/other", has: ["10.0.1.1"] }),
    balancer("plain", { type: "ClusterIP", externalIPs: ["10.0.1.2"] }),
  ];
  assert.deepEqual(
    outcomes(["10.0.0.254-10.0.1.9", "fd00::/64"], services),
    { a: "10.0.1.3", b: "10.0.1.4,fd00::1", c: "10.0.0.254" },
  );
});

Deno.test("a family with no pool matters only to a Service that needs it", () => {
  const services = [
    balancer("prefers", DUAL),
    balancer("requires", { ...DUAL, ipFamilyPolicy: "RequireDualStack" }),
    balancer("stray", { asks: "fd00::1" }),
    balancer("then"),
  ];
  assert.deepEqual(
    outcomes(["10.0.0.1-10.0.0.9"], services),
    { prefers: "10.0.0.1", requires: "PoolExhausted", stray: "InvalidValue", then: "10.0.0.2" },
  );
});

Deno.test("what another controller gave stays if it is in the pools and nobody else's", () => {
  const classless = (name, ...has) => balancer(name, { loadBalancerClass: undefined, has });
  const services = [
    classless("a", "10.0.0.7"),
    classless("b", "10.0.0.7"),
    classless("k3s", "192.0.2.1"),
  ];
  assert.deepEqual(outcomes(["10.0.0.1-10.0.0.9"], services), {});
  assert.deepEqual(outcomes(["10.0.0.1-10.0.0.9"], services, true), {
    b: "10.0.0.1",
    k3s: "10.0.0.2",
  });
});

Deno.test("the most allocations fit a ConfigMap and read back, and one more address is refused", () => {
  const services = Array.from({ length: MAX_ALLOCATIONS + 1 }, (_, n) => {
    const service = balancer(String(n).padStart(63, "0"), { clusterIPs: ["fd00:96::1"] });
    const names = {
      namespace: "n".repeat(63),
      uid: crypto.randomUUID(),
      resourceVersion: "9".repeat(19),
    };
    return poolServiceOf({ ...service, metadata: { ...service.metadata, ...names } });
  });
  const pools = ["fd00:1111:2222:3333:4444:5555:6666:0/112"];
  const { allocations, denials } = planAddresses(services, new Map(), { pools });
  const data = formatAllocations(allocations);
  assert.ok(JSON.stringify(data).length < 2 ** 20);
  assert.deepEqual(parseAllocations({ ...data, note: "by hand", "10.0.0.1": "?" }), allocations);
  assert.match(
    [...denials.values()].map(({ message }) => message).join(),
    /^[^,]*at most 4096[^,]*$/,
  );
});

/** Simulates an API server's versions and conflicts. The scheduler `turns` delays every call. */
function simulatedCluster(turns) {
  const services = new Map();
  let [version, allocations] = [1, { metadata: { resourceVersion: "1" } }];
  const put = (service) => {
    const metadata = { ...service.metadata, resourceVersion: String(++version) };
    services.set(`default/${metadata.name}`, { ...service, metadata });
    const given = [...services.values()].flatMap((each) => poolServiceOf(each).addresses);
    assert.equal(new Set(given).size, given.length, `Given twice: ${given}`);
  };
  const calls = {
    readAllocations: () => allocations,
    readService: (key) => services.get(key),
    writeAllocations: ({ metadata, data }) =>
      metadata === allocations.metadata && (allocations = { metadata: {}, data }),
    writeStatus({ key, version }, addresses) {
      const service = services.get(key);
      if (service?.metadata.resourceVersion !== version) return false;
      put({ ...service, status: balancer("", { has: addresses }).status });
    },
  };
  const delayed = (call) => (...args) =>
    turns.schedule(Promise.resolve()).then(() => call(...args));
  const api = Object.fromEntries(
    Object.entries(calls).map(([name, call]) => [name, delayed(call)]),
  );
  return { services, put, api, delayed };
}

Deno.test("in any order of three controllers' calls, on stale caches, no address is given twice", async () => {
  const edits = fc.array(
    fc.tuple(fc.nat(3), fc.constantFrom("create", "delete", "touch", "10.0.0.1", "10.0.0.2")),
    { maxLength: 14, size: "max" },
  );
  const POOLS = [["10.0.0.1-10.0.0.4"], ["10.0.0.2-10.0.0.4", "10.0.0.1-10.0.0.1"], [
    "10.0.0.1-10.0.0.4",
  ]];
  await fc.assert(
    fc.asyncProperty(fc.scheduler(), edits, async (turns, changes) => {
      const { services, put, api, delayed } = simulatedCluster(turns);
      const rounds = [];
      for (const [i, [n, what]] of changes.entries()) {
        const [name, key] = [`s${n}`, `default/s${n}`];
        await turns.waitFor(
          delayed(() => {
            const made = balancer(name, { asks: what.includes(".") ? what : undefined });
            const old = services.get(key);
            if (what === "delete") return services.delete(key);
            const metadata = { ...made.metadata, uid: old?.metadata.uid ?? `uid-${i}` };
            put(what === "touch" && old ? old : { ...made, metadata, status: old?.status });
          })(),
        );
        const cache = [...services.values()];
        rounds.push(runRound(api, () => cache, { pools: POOLS[i % 3] }));
      }
      for (const { failure } of await turns.waitFor(Promise.all(rounds))) assert.ifError(failure);
      for (const _ of [1, 2, 3]) {
        await turns.waitFor(runRound(api, () => [...services.values()], { pools: POOLS[0] }));
      }
      const all = [...services.values()].map(poolServiceOf);
      for (const { request, addresses } of all) {
        if (!request && all.length < 3) assert.equal(addresses.length, 1);
      }
    }),
    { numRuns: 2000 },
  );
});
