/** Tests the periodic comparison, with an agent that receives no nftables notifications. */
import assert from "node:assert/strict";
import { sourceCommand } from "../../lab/agent.ts";
import { holdsRules, kernelRules, sleep, startLab, until } from "../../lab/mod.ts";
import { commitsDuring, FOREIGN_TABLES, VARIETY } from "./variety.ts";

const command = sourceCommand("--preload", `${import.meta.dirname}/deaf_monitor.ts`);
// This gives a comparison every 0.6 s.
const config = { nftables: { syncPeriod: "10ms", minSyncPeriod: "1ms" } };

Deno.test("damage that comes with no notification is found and repaired", async () => {
  await using lab = await startLab(VARIETY, { command, config });
  const intact = await kernelRules();
  const listing = await lab.sh("node-a", "nft -a list chain ip6 edgeproxy refuse");
  const [, comment, handle] = /reject comment (".*") # handle (\d+)/.exec(listing);
  const damages = [
    "flush set ip edgeproxy cluster-ips",
    `replace rule ip6 edgeproxy refuse handle ${handle} accept comment ${comment}`,
    "flush ruleset",
  ];
  for (const [i, damage] of damages.entries()) {
    await lab.sh("node-a", `nft '${damage}'`);
    await holdsRules(intact, { what: `After "${damage}"` });
    await until(() => lab.agent.metric("edgeproxy_repairs_total"), i + 1);
  }
  await until(() => lab.agent.log(), /no change was notified.*changed chain ip6 refuse/);
});

Deno.test("where nothing differs, the comparison writes nothing and says nothing", async () => {
  await using lab = await startLab(VARIETY, { command, config });
  const commits = await commitsDuring(lab, async () => {
    await lab.sh("node-a", "nft -f -", { stdin: FOREIGN_TABLES });
    await sleep(2000);
  });
  assert.deepEqual(commits, []);
  assert.doesNotMatch(lab.agent.log(), /no change was notified/);
});
