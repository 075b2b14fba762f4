/** A Committer on the real kernel, in the test file's own network namespace. */
import assert from "node:assert/strict";
import { Committer } from "../../mod/dataplane/committer.ts";
import { Libnftables } from "../../mod/kernel/nftables/libnftables.ts";
import { ClusterState } from "../../rules/model/cluster_state.ts";
import { wholeRuleset } from "../../rules/nft/reconcile.ts";
import { Ruleset } from "../../rules/nft/ruleset.ts";
import { kernelRules, loadedRules, must, requireIsolation } from "../lab/mod.ts";
import { contextOf } from "../rules/model.ts";

requireIsolation();
await must(["ip", "netns", "attach", "own", String(Deno.pid)]);

export const nft = Libnftables.open();

export const runNft = (script) => must(["nft", "-f", "-"], { stdin: script });

/** Starts from an empty kernel, unless `keep`. */
export async function startCommitter({ objects = [], settings, transactions = nft, keep } = {}) {
  if (!keep) await nft.run([{ flush: { ruleset: null } }]);
  const state = new ClusterState(objects);
  const rig = {
    state,
    refusals: [],
    committer: new Committer(transactions, (message) => rig.refusals.push(message)),
    commit(changes = []) {
      for (const each of changes) {
        state.apply("object" in each ? each : { kind: each.kind, key: each.key, object: each });
      }
      return rig.committer.commit(state, contextOf(state, { settings }));
    },
    /** The kernel holds what one full load of the state would, less the Services `without`. */
    async assertEqualsFullLoad(without = []) {
      await rig.committer.writer.deleteRetired(Infinity);
      const fresh = new ClusterState(state.objects().filter(({ key }) => !without.includes(key)));
      const nftables = wholeRuleset(new Ruleset(fresh, contextOf(fresh, { settings })));
      assert.deepEqual(await kernelRules("own"), await loadedRules(JSON.stringify({ nftables })));
    },
  };
  return rig;
}
