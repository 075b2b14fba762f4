import assert from "node:assert/strict";
import * as fc from "fast-check";
import { counted } from "../../rules/diagnose/mod.ts";
import { commandsOf } from "../../rules/nft/diff/edit.ts";
import { wholeRuleset } from "../../rules/nft/diff/reconcile.ts";
import { history, runs } from "../rules/histories.ts";
import { NODE, rulesetOf, update } from "../rules/model.ts";
import { Generation, mishaps, servedBy } from "./in_flight.ts";
import { kernel, startReconciler } from "./own_kernel.ts";
import { endpoints, web } from "./shapes.ts";

const lifetimes = fc.array(fc.nat(7), { minLength: 16, maxLength: 16 });

/** Records what the real kernel is sent, and simulates a kill after `lastsFor` transactions. */
function recorder() {
  const record = {
    generations: [new Generation()],
    lastsFor: Infinity,
    check: (all) => kernel.check(all),
    async apply(commands) {
      if (record.lastsFor-- <= 0) throw new Error("killed");
      await kernel.apply(commands);
      record.generations.push(new Generation(record.generations.at(-1), commands));
    },
    mishaps: () =>
      record.generations.slice(1).flatMap((after, i) => mishaps(record.generations[i], after)),
  };
  return record;
}

/** Each row has the objects before, the objects after, and the number of transactions between. */
const CHANGES = {
  "an endpoint comes": [endpoints([2]), endpoints([3]), 1],
  "an endpoint goes, and the rest move up": [endpoints([3]), endpoints([2, 8080, 2]), 1],
  "the only endpoint is replaced": [endpoints([1]), endpoints([1, 8080, 9]), 1],
  "the same endpoints get another port": [endpoints([2]), endpoints([2, 8081]), 1],
  "the last endpoint goes": [endpoints([1]), endpoints(), 1],
  "a Service that refused gets many endpoints": [endpoints(), endpoints([20]), 1],
  "an endpoint comes among ports that differ": [
    endpoints([1], [1, 8081]),
    endpoints([1], [2, 8081]),
    1,
  ],
  "a very large Service changes": [endpoints([130]), endpoints([131]), 1],
  "a very large sticky Service changes": [
    [web({ affinitySeconds: 9 }), ...endpoints([131])],
    endpoints([130, 8080, 3]),
    1,
  ],
  "a sticky Service loses an endpoint": [
    [web({ affinitySeconds: 9 }), ...endpoints([3])],
    endpoints([2, 8080, 2]),
    1,
  ],
  "the ninth endpoint comes": [endpoints([8]), endpoints([9]), 2],
  "the ninth endpoint goes": [endpoints([9]), endpoints([8]), 2],
  "affinity is turned on": [endpoints([2]), [web({ affinitySeconds: 9 })], 4],
  "affinity is turned off": [[web({ affinitySeconds: 9 }), ...endpoints([2])], [web()], 4],
  "ports begin to differ": [endpoints([2]), endpoints([2], [1, 8081]), 4],
  "ports cease to differ": [endpoints([2], [1, 8081]), endpoints([2]), 4],
  "an address and its port change together": [endpoints([1]), endpoints([1, 8081, 9]), 4],
  "endpoints of different ports move up": [
    endpoints([2], [2, 8081, 5]),
    endpoints([1], [2, 8081, 5]),
    4,
  ],
  "a Service outgrows the shared maps": [endpoints([128]), endpoints([129]), 4],
  "a Service gets too many addresses for the shared maps": [
    endpoints([70]),
    [web({ externalIPs: [2, 3, 4, 5, 6].map((n) => `203.0.113.${n}`) })],
    4,
  ],
  "a Local policy ends": [[web({ externalLocal: true }), ...endpoints([2])], [web()], 4],
};

for (const [name, [from, to, transactions]] of Object.entries(CHANGES)) {
  const objects = [NODE, web(), ...from];
  Deno.test(`${name}: in ${counted(transactions, "transaction")}, and a kill loses nothing`, async () => {
    for (let lastsFor = transactions; lastsFor > 0; lastsFor--) {
      const faults = recorder();
      const rig = await startReconciler({ objects, faults });
      await rig.commit();
      const { length } = faults.generations;
      faults.lastsFor = lastsFor;
      if (lastsFor < transactions) await assert.rejects(rig.commit(to), /killed/);
      else {
        await rig.commit(to);
        assert.equal(faults.generations.length - length, transactions);
      }
      const left = faults.generations.at(-1);

      faults.lastsFor = Infinity;
      const next = await startReconciler({ objects: rig.state.objects(), faults, keep: true });
      await next.commit();
      await next.assertEqualsFullLoad();
      assert.deepEqual([...rig.refusals, ...next.refusals, ...faults.mishaps()], []);
      const [before, after] = [faults.generations[length - 1], faults.generations.at(-1)];
      const isSwitched = lastsFor >= Math.min(2, transactions);
      assert.deepEqual(servedBy(left, before), servedBy(isSwitched ? after : before, before));
    }
  });

  Deno.test(`${name}: one transaction is ${transactions > 1 ? "not " : ""}enough`, () => {
    const ruleset = rulesetOf(objects);
    const before = new Generation(undefined, wholeRuleset(ruleset));
    const after = new Generation(before, update(ruleset, ...to).edits.flatMap(commandsOf));
    assert.equal(mishaps(before, after).length > 0, transactions > 1);
  });
}

Deno.test("no history of changes, kills and restarts has a transaction that can lose a packet", () =>
  fc.assert(
    fc.asyncProperty(history, lifetimes, async (batches, lifetimes) => {
      const faults = recorder();
      let rig = await startReconciler({ faults });
      await rig.commit();
      for (const [i, batch] of batches.entries()) {
        faults.lastsFor = lifetimes[i];
        await rig.commit(batch).catch(async ({ message }) => {
          assert.deepEqual([message, ...rig.refusals], ["killed"]);
          rig = await startReconciler({ objects: rig.state.objects(), faults, keep: true });
        });
      }
      faults.lastsFor = Infinity;
      await rig.commit();
      await rig.assertEqualsFullLoad();
      assert.deepEqual([...rig.refusals, ...faults.mishaps()], []);
    }),
    runs(Number(Deno.env.get("RUNS") ?? 30)),
  ));
