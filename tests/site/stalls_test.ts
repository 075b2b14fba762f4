/** A slow node that stands still for seconds must not take those it waits for as silent. */
import assert from "node:assert/strict";
import { presenceOf } from "../../mod/site/peers/link.ts";
import { askForPods } from "../../mod/site/peers/protocol.ts";
import { Listening } from "../../mod/site/pods/listening.ts";
import { requireIsolation, stall } from "../lab/mod.ts";

requireIsolation();

Deno.test("a restarted pod that listens is found at the first try", async () => {
  using _pod = Deno.listen({ hostname: "127.0.0.2", port: 80 });
  const listening = new Listening(() => {});
  const hasBegun = () => listening.hasBegun("sandbox", { address: "127.0.0.2", port: 80 });
  assert.equal(hasBegun(), false);
  stall(500);
  await listening.settle();
  const found = hasBegun();
  listening.close();
  assert.equal(found, true);
});

Deno.test("a peer is seen to be there, and its answer is taken", async () => {
  await using _server = Deno.serve(
    { hostname: "127.0.0.2", port: 10256, onListen() {} },
    () => Response.json({ node: "node-b", rebooted: false, pods: {} }),
  );
  const to = { address: "127.0.0.2", port: 10256 };
  const asked = [presenceOf(to, new AbortController().signal), askForPods(to, "node-a", [])];
  stall(2200);
  const [presence, { node }] = await Promise.all(asked);
  assert.deepEqual([presence, node], ["listening", "node-b"]);
});
