/** A Reconciler on the real kernel, in the test file's own network namespace. */
import assert from "node:assert/strict";
import { LinuxDataplane } from "../../mod/dataplane/linux.ts";
import { Reconciler } from "../../mod/dataplane/reconciler.ts";
import { ClusterState } from "../../rules/model/cluster_state.ts";
import { wholeRuleset } from "../../rules/nft/diff/reconcile.ts";
import { Ruleset } from "../../rules/nft/ruleset.ts";
import { kernelRules, loadedRules, must, requireIsolation } from "../lab/mod.ts";
import { contextOf } from "../rules/model.ts";

requireIsolation();
await must(["ip", "netns", "attach", "own", String(Deno.pid)]);

export const kernel = new LinuxDataplane();

export const runNft = (script) => must(["nft", "-f", "-"], { stdin: script });

/**
 * Starts from an empty ruleset, unless `keep` is set. `faults` replaces the writes and dry runs.
 */
export async function startReconciler({ objects = [], settings, faults, keep } = {}) {
  if (!keep) await runNft("flush ruleset");
  const dataplane = {
    read: kernel.read,
    apply: (all) => (faults ?? kernel).apply(all),
    check: (all) => (faults ?? kernel).check(all),
  };
  const state = new ClusterState(objects);
  const rig = {
    state,
    dataplane,
    overrides: new Map(),
    refusals: [],
    reconciler: new Reconciler(dataplane, (message) => rig.refusals.push(message)),
    commit(changes = [], overrides = rig.overrides) {
      rig.overrides = overrides;
      for (const each of changes) {
        state.apply("object" in each ? each : { kind: each.kind, key: each.key, object: each });
      }
      return rig.reconciler.commit({ state, context: contextOf(state, { settings }), overrides });
    },
    /**
     * Asserts that the kernel has what a full load would give, except for the Services `without`.
     */
    async assertEqualsFullLoad(without = []) {
      await rig.reconciler.applied.deleteRetired(Infinity);
      const fresh = new ClusterState(state.objects().filter(({ key }) => !without.includes(key)));
      const nftables = wholeRuleset(
        new Ruleset(fresh, contextOf(fresh, { settings }), rig.overrides),
      );
      assert.deepEqual(await kernelRules("own"), await loadedRules(JSON.stringify({ nftables })));
    },
  };
  return rig;
}
