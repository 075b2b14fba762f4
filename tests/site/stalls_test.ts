/** An agent that stalls for seconds must not mistake its own delay for a timeout of a pod or peer. */
import assert from "node:assert/strict";
import { presenceOf } from "../../mod/site/peers/presence.ts";
import { askForPods } from "../../mod/site/peers/protocol.ts";
import { ListenChecks } from "../../mod/site/pods/listening.ts";
import { requireIsolation, stall } from "../lab/mod.ts";

requireIsolation();

Deno.test("a restarted pod that listens is found at the first try", async () => {
  using _pod = Deno.listen({ hostname: "127.0.0.2", port: 80 });
  const listening = new ListenChecks(() => {});
  const isListening = () => listening.isListening("sandbox", { address: "127.0.0.2", port: 80 });
  assert.equal(isListening(), false);
  stall(500);
  await listening.settle();
  const found = isListening();
  listening.close();
  assert.equal(found, true);
});

Deno.test("a peer is seen to be there, and its answer is taken", async () => {
  await using _server = Deno.serve(
    { hostname: "127.0.0.2", port: 10256, onListen() {} },
    () => Response.json({ node: "node-b", rebooted: false, pods: {} }),
  );
  const to = { address: "127.0.0.2", port: 10256 };
  const asked = [
    presenceOf(to, { ms: 600 }, new AbortController().signal),
    askForPods(to, "node-a", []),
  ];
  stall(2200);
  const [{ presence }, { node }] = await Promise.all(asked);
  assert.deepEqual([presence, node], ["listening", "node-b"]);
});
