/**
 * What a probe's verdict costs, beside a slice's change. A round of probes over a large cluster
 * takes minutes, so this drives the agent's own parts, from the source, on the real kernel.
 */
import { LinuxDataplane } from "../../mod/dataplane/linux.ts";
import { Reconciler } from "../../mod/dataplane/reconciler.ts";
import { DEFAULT_PACE, ProbeSchedule } from "../../mod/site/probes/schedule.ts";
import { ClusterState } from "../../rules/model/cluster_state.ts";
import { serviceFromApi, sliceFromApi } from "../../rules/model/from_api.ts";
import { deleteTable } from "../../rules/nft/diff/edit.ts";
import { requireIsolation, sleep } from "../lab/mod.ts";
import { contextOf, NODE } from "../rules/model.ts";
import { fillerService, fillerSlice } from "./cluster.ts";
import { median } from "./probe.ts";

const WARM_UP_ROUNDS = 2;

export async function measureVerdict(options) {
  requireIsolation();
  const { changes } = options;
  const services = Math.max(options.verdictSize, 2 * (WARM_UP_ROUNDS + changes));
  const state = new ClusterState([NODE]);
  const put = (object) => state.apply({ kind: object.kind, key: object.key, object });
  for (let n = 0; n < services; n++) {
    put(serviceFromApi(...fillerService(n, options)));
    put(sliceFromApi(fillerSlice(n, options)));
  }
  state.indexAddresses();
  const dataplane = new LinuxDataplane();
  const reconciler = new Reconciler(dataplane, (refusal) => console.error(refusal));
  const inputs = { state, context: contextOf(state), overrides: new Map() };
  await reconciler.commit(inputs);

  const schedule = new ProbeSchedule(DEFAULT_PACE);
  schedule.setEndpoints(
    reconciler.desired.ruleset.frontends().flatMap(({ selection }) => selection.serving),
  );
  const probed = [];
  for (let each; (each = schedule.takeDue());) probed.push(each);
  for (const each of probed) schedule.finish(each, true);

  async function timed(change) {
    await sleep(100);
    const start = performance.now();
    change();
    const commit = await reconciler.commit(inputs);
    if (!commit.changes.length) throw new Error("A timed commit changed nothing");
    return performance.now() - start;
  }
  const [slices, verdicts] = [[], []];
  for (let i = 0; i < WARM_UP_ROUNDS + changes; i++) {
    const api = fillerSlice(i, options, i + 1);
    slices.push(await timed(() => put(sliceFromApi(api))));
    // From the far end, so that no slice's change has replaced it.
    const victim = probed.at(-1 - i * options.endpoints);
    for (const _ of [1, 2]) schedule.finish(victim, false);
    verdicts.push(
      await timed(() => {
        schedule.finish(victim, false);
        inputs.overrides = schedule.verdicts();
      }),
    );
  }
  await dataplane.apply(inputs.context.families.flatMap((family) => deleteTable(family)));
  const [sliceMs, verdictMs] = [slices, verdicts].map((all) => median(all.slice(WARM_UP_ROUNDS)));
  return { services, sliceMs, verdictMs };
}
