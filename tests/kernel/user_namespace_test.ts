import assert from "node:assert/strict";
import { edgeproxyCommand, must, requireIsolation, service } from "../lab/mod.ts";

Deno.test("in a user namespace, a load too large for one transaction there still goes in", async () => {
  requireIsolation();
  const directory = Deno.makeTempDirSync();
  const endpoints = ["a1", "a2", "a3", "b1", "b2"];
  const items = Array.from(
    { length: 700 },
    (_, i) =>
      service(`s${i}`, { endpoints, families: [4], sessionAffinity: i ? "None" : "ClientIP" }),
  ).flat();
  Deno.writeTextFileSync(
    `${directory}/all.json`,
    JSON.stringify({ apiVersion: "v1", kind: "List", items }),
  );
  const script = `
    "$@" 2>"$STATE_DIRECTORY/log" & agent=$!
    until grep -q "rules are in place" "$STATE_DIRECTORY/log"; do kill -0 $agent; sleep 0.1; done
    kill $agent
    nft -j list map ip edgeproxy address-4`;
  const listing = await must([
    ...["unshare", "--user", "--map-root-user", "--net", "sh", "-ec", script, "sh"],
    ...edgeproxyCommand(),
    ...[`--manifests=${directory}/all.json`, "--conntrack-max-per-core=0"],
  ], { env: { STATE_DIRECTORY: directory, RUNTIME_DIRECTORY: directory } });
  assert.equal(JSON.parse(listing).nftables[1].map.elem.length, 2 * 700);
});
