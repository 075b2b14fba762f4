/**
 * Very many objects claim one address or port. Work is measured in reads of the objects' fields.
 */
import assert from "node:assert/strict";
import * as fc from "fast-check";
import { ProblemLog } from "../../../mod/agent/problem_log.ts";
import { issuesOf, summaryOf } from "../../../rules/diagnose/counts.ts";
import { reportService } from "../../../rules/diagnose/service_reports.ts";
import { Rankings } from "../../../rules/model/rankings.ts";
import { removal, rulesetOf, service, slice, update } from "../model.ts";

const SHARED = "203.0.113.1";
const addressOf = (i) => `10.96.${1 + (i >> 8)}.${i & 255}`;
const port = (fields) => ({ name: "", protocol: "tcp", port: 80, ...fields });
const own = (i, fields) => service(`s${i}`, { created: i, clusterIPs: [addressOf(i)], ...fields });

const CLAIMANTS = {
  "one external IP": (i) => own(i, { externalIPs: [SHARED] }),
  "one load balancer IP": (i) => own(i, { loadBalancerIPs: [SHARED] }),
  "one cluster IP": (i) => own(i, { clusterIPs: [SHARED] }),
  "one NodePort": (i) => own(i, { ports: [port({ nodePort: 30_000 })] }),
  "one healthCheckNodePort": (i) => own(i, { healthCheckNodePort: 31_000 }),
  "one port of the node, in both ways": (i) =>
    i % 2
      ? own(i, { ports: [port({ nodePort: 30_000 })] })
      : own(i, { externalIPs: ["192.0.2.1"], ports: [port({ port: 30_000 })] }),
};

function meter() {
  let count = 0;
  return {
    watch: (object) => new Proxy(object, { get: (target, field) => (count++, target[field]) }),
    of(action) {
      count = 0;
      action();
      return count;
    },
  };
}

/** Returns a ruleset whose problems are reported as the agent reports them. */
function observed() {
  const ruleset = rulesetOf([]);
  const log = new ProblemLog({ report: () => {} });
  const commit = (...objects) =>
    log.committed({ scope: "partial", ruleset, ...update(ruleset, ...objects) });
  return { ruleset, commit };
}

function workFor(size, member) {
  const { watch, of } = meter();
  const claimants = Array.from({ length: size }, (_, i) => watch(member(i)));
  const { ruleset, commit } = observed();
  return {
    load: of(() => commit(...claimants.toReversed())) / size,
    status: of(() => [summaryOf(ruleset), issuesOf(ruleset)]) / size,
    services: of(() => claimants.forEach((each) => reportService(ruleset, each))) / size,
    "a loser's change": of(() => commit(watch({ ...claimants[size / 2], uid: "new" }))),
    "the winner's change": of(() => commit(watch({ ...claimants[0], uid: "new" }))),
    "deleting each winner": of(() => claimants.forEach((each) => commit(removal(each)))) / size,
    "adding each": of(() => claimants.toReversed().forEach((each) => commit(each))) / size,
    "deleting all": of(() => commit(...claimants.map(removal))) / size,
  };
}

for (const [what, member] of Object.entries(CLAIMANTS)) {
  Deno.test(`the work for a Service hardly grows with the number that claim ${what}`, () => {
    const [few, many] = [workFor(50, member), workFor(500, member)];
    for (const [step, work] of Object.entries(many)) {
      assert.ok(work < few[step] * 2, `${step}: ${few[step]}, and then ${work}`);
    }
  });
}

Deno.test("the work for a slice does not grow with those of its Service or its pod", () => {
  const [few, many] = [50, 500].map((size) => {
    const { watch, of } = meter();
    const slices = Array.from(
      { length: size },
      (_, i) => watch(slice("web", ["10.244.2.1"], { name: `web-${i}` })),
    );
    const ruleset = rulesetOf([service("web")]);
    const { state } = ruleset;
    state.indexAddresses();
    return of(() => {
      update(ruleset, ...slices);
      assert.deepEqual(
        state.slicesOf("default/web").map(({ key }) => key),
        slices.map(({ key }) => key).sort(),
      );
      update(ruleset, ...slices.slice(1).map(removal));
      assert.deepEqual([...state.servicesWith(["10.244.2.1"])], ["default/web"]);
      update(ruleset, removal(slices[0]));
      assert.equal(state.servicesWith(["10.244.2.1"]).size, 0);
    }) / size;
  });
  assert.ok(many < few * 2, `${few}, and then ${many}`);
});

Deno.test("among many claimants, each Service whose conflict begins or ends is among the affected", async () => {
  const members = Object.values(CLAIMANTS);
  const step = fc.tuple(fc.nat(29), fc.nat(members.length), fc.nat(9));
  const property = fc.property(fc.array(step, { minLength: 60 }), (steps) => {
    const ruleset = rulesetOf([]);
    const counts = new Map();
    for (const [i, kind, created] of steps) {
      const change = members[kind] ? { ...members[kind](i), created } : removal(own(i));
      for (const key of update(ruleset, change).affected) {
        counts.set(key, ruleset.problemsOf(key).length);
      }
      const fresh = rulesetOf([...ruleset.state.services.values()]);
      for (const key of ruleset.state.services.keys()) {
        assert.deepEqual(ruleset.problemsOf(key), fresh.problemsOf(key));
        assert.equal(counts.get(key), fresh.problemsOf(key).length);
      }
    }
  });
  await fc.assert(property, { seed: 1, numRuns: 10 });
});

Deno.test("a healthCheckNodePort goes to the oldest Service of each family", () => {
  const [first, second] = [1, 2].map(CLAIMANTS["one healthCheckNodePort"]);
  const ruleset = rulesetOf([second, first, {
    ...second,
    key: "default/v6",
    clusterIPs: ["fd00::1"],
  }]);
  assert.match(
    ruleset.problemsOf(second.key)[0].message,
    /31000 goes to default\/s1, which is older/,
  );
  assert.deepEqual([first.key, "default/v6"].flatMap((key) => ruleset.problemsOf(key)), []);
  assert.ok(update(ruleset, removal(first)).affected.has(second.key));
  assert.equal(ruleset.healthClaims.winner(second.key, "ip"), second);
});

Deno.test("a long queue stays as a stable sort would leave it", async () => {
  const step = fc.tuple(fc.nat(4), fc.nat(2000));
  const property = fc.property(
    fc.array(step, { minLength: 1500 }),
    fc.constantFrom(1, 7, 2000),
    (steps, ranks) => {
      const byRank = (a, b) => a.rank - b.rank;
      const [rankings, model] = [new Rankings(byRank), []];
      for (const [id, [kind, n]] of steps.entries()) {
        if (kind) rankings.add("a", model[model.length] = { id, rank: n % ranks });
        else if (model.length) rankings.delete("a", model.splice(n % model.length, 1)[0]);
      }
      assert.deepEqual(rankings.take("a", Infinity), model.sort(byRank));
      assert.deepEqual(rankings.take("a", 300), model.slice(0, 300));
      for (const item of model) {
        assert.equal(rankings.first("a"), item);
        rankings.delete("a", item);
      }
      assert.deepEqual([...rankings.keys()], []);
    },
  );
  await fc.assert(property, { seed: 1, numRuns: 10, endOnFailure: true });
});
