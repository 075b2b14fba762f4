import assert from "node:assert/strict";
import * as fc from "fast-check";
import { ClusterState } from "../../../rules/model/cluster_state.ts";
import { commandsOf } from "../../../rules/nft/diff/edit.ts";
import { reconcile, stagedLoad, wholeRuleset } from "../../../rules/nft/diff/reconcile.ts";
import { mayStrandFlows } from "../../../rules/nft/diff/stale_flows.ts";
import { affinityTokens } from "../../../rules/nft/render/affinity.ts";
import { Ruleset } from "../../../rules/nft/ruleset.ts";
import { backendsMissing, compareBackends } from "../../../rules/select/mod.ts";
import { history, overrideHistory, SEED } from "../histories.ts";
import {
  addressesOf,
  contextOf,
  deadAt,
  removal,
  rulesetOf,
  service,
  slice,
  update,
} from "../model.ts";

const SHARED = "203.0.113.1";
const ownerOf = (ruleset, address, port = 80) => ruleset.find(address, "tcp", port)?.service.key;
const commandsFor = (...args) => update(...args).edits.flatMap(commandsOf);
const pods = (count) =>
  Array.from({ length: count }, (_, i) => `10.244.${2 + (i >> 8)}.${i & 255}`);

Deno.test("the same state renders the same bytes, whatever its history", async () => {
  const render = (ruleset) => JSON.stringify(wholeRuleset(ruleset));
  await fc.assert(
    fc.property(history, overrideHistory, fc.boolean(), (batches, overrides, isIndexed) => {
      const state = new ClusterState();
      if (isIndexed) state.indexAddresses();
      const context = contextOf(state);
      const followed = new Ruleset(state, context);
      for (const [i, batch] of batches.entries()) {
        for (const change of batch) state.apply(change);
        followed.update(state.takeChangedServices(), overrides[i]);
      }
      const backwards = new ClusterState([...state.objects()].reverse());
      assert.equal(
        render(followed),
        render(new Ruleset(backwards, context, overrides[batches.length - 1])),
      );
    }),
    { seed: SEED, numRuns: 150 },
  );
});

Deno.test("a change of endpoint count touches one Service's slots and no verdict", () => {
  const others = pods(50).flatMap((pod, i) => [
    service(`other${i}`, { clusterIPs: [`10.96.1.${i}`] }),
    slice(`other${i}`, [pod]),
  ]);
  const ruleset = rulesetOf([...others, service("web"), slice("web", pods(1))]);
  const elem = [[{ concat: ["10.96.0.1", 6, 80] }, "10.244.2.1"]];
  assert.deepEqual(commandsFor(ruleset, slice("web", pods(2))), [
    { add: { element: { family: "ip", table: "edgeproxy", name: "address-1", elem } } },
  ]);
});

Deno.test("a probe result renders only the Services that have its endpoint", () => {
  const [shared, spare, other] = pods(3);
  const ruleset = rulesetOf([[shared, spare], [shared], [other]].flatMap((endpoints, i) => [
    service(`s${i}`, { clusterIPs: [`10.96.1.${i}`] }),
    slice(`s${i}`, endpoints),
  ]));
  const touchedBy = (overrides) => [...ruleset.update(new Set(), overrides).affected].sort();
  assert.deepEqual(touchedBy(deadAt(8080, shared)), ["default/s0", "default/s1"]);
  assert.deepEqual(touchedBy(deadAt(8080, shared)), []);
  assert.deepEqual(touchedBy(deadAt(8080, shared, other)), ["default/s2"]);
  assert.deepEqual(touchedBy(deadAt(8080, other)), ["default/s0", "default/s1"]);
});

Deno.test("a probe result strands the flows of a dead endpoint, unless it is the last", () => {
  const ruleset = rulesetOf([service("web"), slice("web", pods(2))]);
  const strands = (...dead) =>
    ruleset.update(new Set(), deadAt(8080, ...dead)).changes.some(mayStrandFlows);
  assert.deepEqual([strands(pods(2)[0]), strands(...pods(2)), strands()], [true, false, false]);
});

Deno.test("a change that makes no difference to packets sends nothing", () => {
  const ruleset = rulesetOf([service("web", { affinitySeconds: 5 }), slice("web", pods(3))]);
  const unready = { address: "10.244.9.9", state: "unready" };
  assert.deepEqual(commandsFor(ruleset, slice("web", [unready, ...pods(3).reverse()])), []);
});

Deno.test("the number of chains and maps does not follow the number of Services", () => {
  const partsFor = (count) => {
    const [table] = rulesetOf(
      pods(count).flatMap((pod, i) => [
        service(`s${i}`, {
          clusterIPs: [`10.96.1.${i}`],
          loadBalancerIPs: [`203.0.113.${i}`],
          ports: [{ name: "", protocol: "tcp", port: 80, nodePort: 30_000 + i }],
          sourceRanges: ["10.0.0.0/8"],
          externalLocal: true,
          affinitySeconds: 10_800,
        }),
        slice(`s${i}`, [{ address: pod, node: "here" }]),
      ]),
    ).tables;
    return [...table.chains(), ...table.sets()].map(({ name }) => name).sort();
  };
  assert.deepEqual(partsFor(200), partsFor(1));
});

Deno.test("a very large Service gets a chain of its own, and adds no map", () => {
  const setsWith = (
    count,
  ) => [...rulesetOf([service("web"), slice("web", pods(count))]).tables[0].sets()];
  assert.deepEqual(setsWith(1000), setsWith(1));
});

Deno.test("a slice that is relabelled leaves one Service and joins the other", () => {
  const second = service("second", { clusterIPs: ["10.96.0.2"] });
  const ruleset = rulesetOf([service("web"), second, slice("web", pods(1))]);
  update(ruleset, slice("second", pods(1), { name: "web-1" }));
  const backends = ["10.96.0.1", "10.96.0.2"].map((ip) =>
    addressesOf(ruleset.find(ip, "tcp", 80).selection.backends)
  );
  assert.deepEqual(backends, [[], pods(1)]);
});

Deno.test("a contested address goes to its cluster IP, then to the oldest, in turn", () => {
  const claimant = (name, created, n) =>
    service(name, { created, clusterIPs: [`10.96.0.${n}`], externalIPs: [SHARED] });
  const inLine = [
    service("owner", { created: 9, clusterIPs: [SHARED] }),
    claimant("old", 1, 1),
    claimant("twin-a", 2, 2),
    claimant("twin-b", 2, 3),
  ];
  const ruleset = rulesetOf(inLine.toReversed());
  assert.match(ruleset.problemsOf("default/old")[0].message, /203\.0\.113\.1:80.*default\/owner/);
  for (const each of inLine) {
    assert.equal(ownerOf(ruleset, SHARED), each.key);
    assert.deepEqual(ruleset.problemsOf(each.key), []);
    const { affected } = update(ruleset, removal(each));
    assert(inLine.slice(inLine.indexOf(each)).every(({ key }) => affected.has(key)));
  }
  assert.equal(ownerOf(ruleset, SHARED), undefined);
});

Deno.test("a NodePort and an external IP on the node's address contend by age too", () => {
  const ports = (fields) => [{ name: "", protocol: "tcp", ...fields }];
  const nodePort = service("node-port", {
    created: 5,
    ports: ports({ port: 80, nodePort: 30_000 }),
  });
  const external = (created) =>
    service("external", {
      created,
      clusterIPs: ["10.96.0.2"],
      externalIPs: ["192.0.2.1"],
      ports: ports({ port: 30_000 }),
    });
  const ruleset = rulesetOf([nodePort, external(9)]);
  assert.equal(ownerOf(ruleset, "192.0.2.1", 30_000), "default/node-port");
  update(ruleset, external(1));
  assert.equal(ownerOf(ruleset, "192.0.2.1", 30_000), "default/external");
  assert.equal(ruleset.problemsOf("default/node-port")[0].reason, "AddressConflict");
});

Deno.test("an address that is both a load balancer's and external keeps its source ranges", () => {
  const fields = { externalIPs: [SHARED], loadBalancerIPs: [SHARED], sourceRanges: ["10.0.0.0/8"] };
  const ruleset = rulesetOf([service("web", fields)]);
  assert.deepEqual(ruleset.find(SHARED, "tcp", 80).sourceRanges, ["10.0.0.0/8"]);
  assert.deepEqual(ruleset.problemsOf("default/web"), []);
});

Deno.test("no name from the cluster reaches the rules", () => {
  const name = 'x"; flush ruleset; #';
  const ports = [{ name, protocol: "tcp", port: 80 }];
  const ruleset = rulesetOf([
    service(name, { ports, affinitySeconds: 5 }),
    slice(name, pods(200), { ports }),
  ]);
  assert.equal(ruleset.find("10.96.0.1", "tcp", 80).selection.backends.length, 200);
  assert.doesNotMatch(JSON.stringify(wholeRuleset(ruleset)), /flush ruleset/);
});

Deno.test("a first load is sent in pieces, and only the last one hooks the table in", () => {
  const ruleset = rulesetOf(
    pods(600).flatMap((_, i) => [
      service(`s${i}`, { clusterIPs: [`10.96.${i >> 8}.${i & 255}`] }),
      slice(`s${i}`, pods(5)),
    ]),
  );
  const stages = [...stagedLoad([], ruleset.tables.map((table) => reconcile(table, undefined)))];
  const hooks = stages.map((commands) => commands.some(({ add }) => add?.chain?.hook));
  assert(stages.length > 4);
  assert.deepEqual(hooks, stages.map((_, i) => i === stages.length - 1));
  const withRules = stages.at(-1).map(({ add }) => add?.set?.name);
  assert(withRules.includes("yielded-flows"), "A set comes with the rule that updates it");
});

Deno.test("the first Service of a kind binds no map that ordinary Services fill", () => {
  const ordinary = [service("plain", { clusterIPs: ["10.96.1.1"] }), slice("plain", pods(8))];
  const filled = [...rulesetOf(ordinary).table("ip").elements()].filter(({ value }) => value);
  const otherPort = { name: "other", ports: [{ name: "", protocol: "tcp", port: 8081 }] };
  const KINDS = [
    [service("web"), slice("web", pods(9))],
    [service("web"), slice("web", pods(100))],
    [service("web", { affinitySeconds: 60 }), slice("web", pods(2))],
    [service("web"), slice("web", pods(1)), slice("web", ["10.244.9.9"], otherPort)],
    [service("web", { externalIPs: [SHARED], externalLocal: true }), slice("web", pods(2))],
  ];
  for (const objects of KINDS) {
    const rules = commandsFor(rulesetOf(ordinary), ...objects).filter(({ add }) => add?.rule);
    assert.notDeepEqual(rules, []);
    assert.deepEqual(filled.filter(({ set }) => JSON.stringify(rules).includes(`"@${set}"`)), []);
  }
});

Deno.test("an affinity token is what the last release made, so that an upgrade keeps clients", () => {
  const sticky = service("web", { clusterIPs: ["10.96.0.1", "fd00:96::1"], affinitySeconds: 60 });
  const slices = [slice("web", ["10.244.2.1"]), slice("web", ["fd00:244::1"], { name: "web-6" })];
  assert.deepEqual([...affinityTokens(rulesetOf([sticky, ...slices]).frontends())], [
    "107.129.207.144",
    "100::a74c:7160:fa47:1e5c",
  ]);
});

Deno.test("the backends that a list lacks are found, whatever the order of either", () => {
  const backend = fc.record({
    address: fc.constantFrom(...pods(12)),
    port: fc.constantFrom(80, 81),
  });
  return fc.assert(
    fc.property(fc.array(backend), fc.array(backend), fc.boolean(), (these, those, isSorted) => {
      if (isSorted) [these, those] = [these, those].map((each) => each.toSorted(compareBackends));
      const isMissing = (each) => those.every((other) => compareBackends(each, other) !== 0);
      assert.deepEqual(backendsMissing(these, those), these.filter(isMissing));
    }),
    { seed: SEED, numRuns: 500 },
  );
});
