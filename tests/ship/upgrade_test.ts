/**
 * Upgrades from the last release, whose rules libnftables compiled, and goes back, under traffic.
 */
import assert from "node:assert/strict";
import { range } from "../dataplane/packets/expect.ts";
import { STICKY, stickyClients } from "../dataplane/packets/sticky.ts";
import { VARIETY } from "../dataplane/packets/variety.ts";
import { FAMILIES, matchesRender, service, startLab } from "../lab/mod.ts";
import { artifacts } from "./artifacts.ts";

const [former, present] = ["released", "x86_64"]
  .map((name) => ({ command: [`${artifacts(name).release}/edgeproxy`] }));
const pod = (n) => ({ 4: `10.244.33.${n + 1}`, 6: `fd00:244:0:33::${n + 1}` });

Deno.test("an upgrade and the way back lose no connection, and keep affinity", async () => {
  const endpoints = range(140).map((n) => ({ host: pod(n) }));
  const large = service("large-sticky", { endpoints, ...STICKY });
  await using lab = await startLab([VARIETY, large], { start: false });
  await lab.addAddresses("b1", ["10.244.33.0/24", "fd00:244:0:33::/64"]);
  for (const n of range(140)) {
    for (const family of FAMILIES) lab.listen("b1", pod(n)[family], 8080, `b1-${n}`);
  }
  await lab.agent.start(former);
  const ask = await stickyClients(lab, 12);
  const chosen = async () => [await ask("sticky"), await ask("large-sticky")];
  const before = await chosen();

  const paths = ["web", "sticky"].flatMap((name) =>
    FAMILIES.map((family) => ["a3", name, { family }])
  );
  for (const release of [present, former, present]) {
    await lab.unbrokenOnAll(paths, async () => {
      await lab.agent.stop();
      await lab.agent.start(release);
      await lab.settle();
    });
    assert.deepEqual(await chosen(), before);
  }
  await matchesRender(lab);
  assert.equal((await lab.agent.run(["diff", ...lab.agent.args], present)).code, 0);
});
