import assert from "node:assert/strict";
import { edgeproxyCommand, must, requireIsolation, service } from "../lab/mod.ts";

const SERVICES = 700;

function writeManifests(path, endpoints) {
  const items = Array.from({ length: SERVICES }, (_, i) => {
    const sessionAffinity = i ? "None" : "ClientIP";
    return service(`s${i}`, { endpoints, families: [4], sessionAffinity });
  }).flat();
  Deno.writeTextFileSync(path, JSON.stringify({ apiVersion: "v1", kind: "List", items }));
}

Deno.test("in a user namespace, a load and a change too large for one transaction still go in", async () => {
  requireIsolation();
  const directory = Deno.makeTempDirSync();
  writeManifests(`${directory}/first.json`, ["a1", "a2", "a3", "b1", "b2"]);
  writeManifests(`${directory}/second.json`, [1, 2, 3, 4, 5].map((n) => `10.244.9.${n}`));
  const script = `
    cd "$STATE_DIRECTORY"
    for manifests in first.json second.json; do
      "$@" --manifests=$manifests 2>$manifests.log & agent=$!
      until grep -qs "rules are in place" $manifests.log; do kill -0 $agent; sleep 0.1; done
      kill $agent && wait $agent
      nft -j list map ip edgeproxy address-4
    done`;
  const listings = await must([
    ...["unshare", "--user", "--map-root-user", "--net", "sh", "-ec", script, "sh"],
    ...edgeproxyCommand(),
    "--conntrack-max-per-core=0",
  ], { env: { STATE_DIRECTORY: directory, RUNTIME_DIRECTORY: directory } });
  const lastSlots = listings.trim().split("\n")
    .map((listing) => JSON.parse(listing).nftables[1].map.elem.map(([, address]) => address));
  // TCP and UDP.
  const all = (address) => Array(2 * SERVICES).fill(address);
  assert.deepEqual(lastSlots, [all("10.244.2.12"), all("10.244.9.5")]);
});
