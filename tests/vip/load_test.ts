import assert from "node:assert/strict";
import { fillerService, fillerSlice, nth } from "../bench/cluster.ts";
import { range } from "../dataplane/packets/expect.ts";
import { until } from "../lab/mod.ts";
import { activeNodes, ANNOUNCE, balancer, startLan, takeoversOf, VIP } from "./lan.ts";

const SERVICES = 10_000;

Deno.test("a load of 10,000 Services, and a restart with them, move nothing and fail nothing", async () => {
  await using lab = await startLan(balancer(["b1"]));
  const shape = { endpoints: 2 };
  const items = range(SERVICES).flatMap((n) => [...fillerService(n, shape), fillerSlice(n, shape)]);
  // Write the file before the traffic starts, since writing it would stall the traffic.
  const draft = `${lab.manifests}/.fill.json`;
  Deno.writeTextFileSync(draft, JSON.stringify({ kind: "List", apiVersion: "v1", items }));
  const hasLoaded = (node) =>
    until(
      () => lab.sh(node, `nft get element ip edgeproxy cluster-ips { ${nth(97, SERVICES)} }`),
      Boolean,
      { withinMs: 120_000, everyMs: 1000 },
    );
  await lab.unbroken("ext", VIP, async () => {
    Deno.renameSync(draft, `${lab.manifests}/fill.json`);
    for (const node of ["node-a", "node-b"]) await hasLoaded(node);
    await lab.agent.stop();
    await lab.agent.start(ANNOUNCE);
    await until(() => lab.agent.log(), /Keeping a VIP/);
  }, { everyMs: 20, timeoutMs: 950 });
  assert.deepEqual(await activeNodes(lab), ["node-a"]);
  assert.equal(await takeoversOf(lab.peer), 0);
});
