import assert from "node:assert/strict";
import * as fc from "fast-check";
import { history, overrideHistory, runs, settings } from "../rules/histories.ts";
import { startReconciler } from "./own_kernel.ts";

Deno.test("any history of changes, sent as diffs, leaves the kernel as one full load does", () =>
  fc.assert(
    fc.asyncProperty(history, overrideHistory, settings, async (batches, overrides, settings) => {
      const rig = await startReconciler({ settings });
      for (const [i, batch] of batches.entries()) {
        await rig.commit(batch, overrides[i]);
        // Delete only at times, so that some unused chains return before their deletion and some
        // after.
        if (i % 3 === 0) await rig.reconciler.applied.deleteRetired(Infinity);
      }
      assert.deepEqual(rig.refusals, []);
      await rig.assertEqualsFullLoad();

      rig.reconciler.applied.invalidate();
      assert.equal((await rig.commit()).changed, false, "what is read back is what was written");
    }),
    runs(40),
  ));

Deno.test("a restart on any other state's rules ends as one full load does", () =>
  fc.assert(
    fc.asyncProperty(
      history,
      settings,
      history,
      settings,
      async (old, oldSettings, now, settings) => {
        await (await startReconciler({ settings: oldSettings })).commit(old.flat());
        const rig = await startReconciler({ settings, keep: true });
        await rig.commit(now.flat());
        assert.deepEqual(rig.refusals, []);
        await rig.assertEqualsFullLoad();
      },
    ),
    runs(20),
  ));
