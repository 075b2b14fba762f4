import assert from "node:assert/strict";
import * as fc from "fast-check";
import { history, SEED, settings } from "../rules/histories.ts";
import { startCommitter } from "./own_kernel.ts";

const runs = (numRuns) => ({ seed: SEED, numRuns, endOnFailure: true });

Deno.test("any history of changes, sent as diffs, leaves the kernel as one full load does", () =>
  fc.assert(
    fc.asyncProperty(history, settings, async (batches, settings) => {
      const rig = await startCommitter({ settings });
      for (const [i, batch] of batches.entries()) {
        await rig.commit(batch);
        // So that some unused chains come back before they are deleted, and some after.
        if (i % 3 === 0) await rig.committer.writer.deleteRetired(Infinity);
      }
      assert.deepEqual(rig.refusals, []);
      await rig.assertEqualsFullLoad();

      rig.committer.doubtKernel(false);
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
        await (await startCommitter({ settings: oldSettings })).commit(old.flat());
        const rig = await startCommitter({ settings, keep: true });
        await rig.commit(now.flat());
        assert.deepEqual(rig.refusals, []);
        await rig.assertEqualsFullLoad();
      },
    ),
    runs(20),
  ));
