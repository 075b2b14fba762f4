import assert from "node:assert/strict";
import { must } from "../lab/mod.ts";
import { NODE } from "../rules/model.ts";
import { runNft, startReconciler } from "./own_kernel.ts";
import { endpoints, web } from "./shapes.ts";

const SECONDS = Number(Deno.env.get("FLOOD_SECONDS") ?? 3);

// Every endpoint is a local address, which refuses at once, so that conntrack keeps no entries.
await must(["ip", "-batch", "-"], {
  stdin: "link set lo up\naddress add 192.0.2.1/32 dev lo\nroute add 10.96.0.0/16 dev lo\n" +
    "route add local 10.244.0.0/16 dev lo\n",
});

const STATES = {
  "between 8 and 9 endpoints": [endpoints([8]), endpoints([9])],
  "between one port and two": [endpoints([2]), endpoints([2], [1, 8081])],
  "between two endpoints on other ports": [endpoints([1]), endpoints([], [1, 8081])],
  "across 128 endpoints": [endpoints([128]), endpoints([129]), endpoints([130])],
  "within a very large Service": [endpoints([129]), endpoints([130])],
  "within a very large sticky Service": [
    [web({ affinitySeconds: 9 }), ...endpoints([129])],
    [web({ affinitySeconds: 9 }), ...endpoints([130])],
  ],
  "with and without affinity": [[web({ affinitySeconds: 9 })], [web()]],
};

for (const [name, states] of Object.entries(STATES)) {
  Deno.test(`under a flood, changes ${name} lose no connection`, async (t) => {
    const rig = await startReconciler({ objects: [NODE, web(), ...endpoints([2])] });
    await rig.commit(states.at(-1));
    await runNft(`table ip count {
      counter sent {}
      counter arrived {}
      chain out {
        type filter hook output priority -300
        tcp dport 80 counter name sent
      }
      chain in {
        type filter hook input priority -300
        ip daddr 10.244.2.1-10.244.2.150 tcp dport 8080 counter name arrived
        ip daddr 10.244.2.151-10.244.2.255 tcp dport 8081 counter name arrived
      }
    }`);
    const flood = new Deno.Command(Deno.execPath(), {
      args: ["run", "-A", "--no-config", `${import.meta.dirname}/flood.ts`, "10.96.0.1", "80"],
      stdin: "piped",
      stdout: "piped",
    }).spawn();
    await flood.stdout.values().next();
    let changes = 0;
    for (const end = Date.now() + SECONDS * 1000; Date.now() < end || changes < 20; changes++) {
      await rig.commit(states[changes % states.length]);
    }
    await flood.stdin.close();
    await flood.status;

    const count = async (counter) =>
      Number(/packets (\d+)/.exec(await must(["nft", `list counter ip count ${counter}`]))[1]);
    const [sent, arrived] = [await count("sent"), await count("arrived")];
    await t.step(`${sent} connections, ${changes} changes`, () => {
      assert.ok(sent >= 2000);
      assert.deepEqual({ lost: sent - arrived, refusals: rig.refusals }, { lost: 0, refusals: [] });
    });
  });
}
