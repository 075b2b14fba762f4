import assert from "node:assert/strict";
import { edgeproxyCommand, must, requireIsolation, service, slice } from "../lab/mod.ts";

const SERVICES = 700;

function writeManifests(path, endpoints) {
  const items = Array.from({ length: SERVICES }, (_, i) => {
    const sessionAffinity = i ? "None" : "ClientIP";
    return service(`s${i}`, { endpoints, families: [4], sessionAffinity });
  }).flat();
  Deno.writeTextFileSync(path, JSON.stringify({ apiVersion: "v1", kind: "List", items }));
}

/** Runs the agent on each file in turn, and returns what `command` prints after each. */
function inUserNamespace(directory, files, command) {
  requireIsolation();
  const script = `
    cd "$STATE_DIRECTORY"
    for manifests in ${files}; do
      "$@" --manifests=$manifests 2>$manifests.log & agent=$!
      for _ in $(seq 300); do grep -qs "rules are in place" $manifests.log && break; sleep 0.1; done
      kill $agent && wait $agent
      ${command}
    done`;
  return must([
    ...["unshare", "--user", "--map-root-user", "--net", "sh", "-ec", script, "sh"],
    ...edgeproxyCommand(),
    "--conntrack-max-per-core=0",
  ], { env: { STATE_DIRECTORY: directory, RUNTIME_DIRECTORY: directory } });
}

Deno.test("in a user namespace, a load and a change too large for one transaction are still applied", async () => {
  const directory = Deno.makeTempDirSync();
  writeManifests(`${directory}/first.json`, ["a1", "a2", "a3", "b1", "b2"]);
  writeManifests(`${directory}/second.json`, [1, 2, 3, 4, 5].map((n) => `10.244.9.${n}`));
  const list = "nft -j list map ip edgeproxy address-4";
  const listings = await inUserNamespace(directory, "first.json second.json", list);
  const lastSlots = listings.trim().split("\n")
    .map((listing) => JSON.parse(listing).nftables[1].map.elem.map(([, address]) => address));
  // Each Service has one element for TCP and one for UDP.
  const all = (address) => Array(2 * SERVICES).fill(address);
  assert.deepEqual(lastSlots, [all("10.244.2.12"), all("10.244.9.5")]);
});

Deno.test("in a user namespace, a Service too large for any transaction is left out, and the others are served", async () => {
  const directory = Deno.makeTempDirSync();
  // The send buffer may grow to twice this, and an endpoint takes 28 bytes for each protocol.
  const count = Math.ceil(Number(Deno.readTextFileSync("/proc/sys/net/core/wmem_max")) / 25);
  const pods = Array.from(
    { length: count },
    (_, i) => `10.${128 + (i >> 16)}.${i >> 8 & 255}.${i & 255}`,
  );
  const slices = Array.from(
    { length: Math.ceil(count / 1000) },
    (_, i) => slice("huge", pods.slice(1000 * i, 1000 * i + 1000), { name: `huge-${i}` }),
  );
  const items = [service("huge", { families: [4] }), slices, service("web", { endpoints: ["a1"] })];
  const list = { apiVersion: "v1", kind: "List", items: items.flat(Infinity) };
  Deno.writeTextFileSync(`${directory}/all.json`, JSON.stringify(list));
  const output = await inUserNamespace(directory, "all.json", "cat all.json.log; nft list ruleset");
  assert.match(output, /Left out.*Message too long.*default\/huge[^]*10\.244\.1\.11/);
});
