import assert from "node:assert/strict";
import { summaryOf } from "../../../rules/diagnose/mod.ts";
import { mergeOverrides } from "../../../rules/select/mod.ts";
import { Liveness, withNodeFault } from "../../../rules/site/mod.ts";
import { deadAt, NODE, rulesetOf, service, slice } from "../model.ts";

const TIMEOUT_MS = 3000;

/** Takes the node down at `now` and brings it back a second later. Returns its hold-down. */
function flap(liveness, now) {
  liveness.absent(now);
  liveness.advance(now, TIMEOUT_MS);
  assert.equal(liveness.state, "down");
  liveness.present();
  return liveness.advance(now + 1000, TIMEOUT_MS) ?? 0;
}

Deno.test("a node is taken back at once the first time, and then more slowly each time", () => {
  const liveness = new Liveness();
  const holdDowns = [];
  for (let now = 0; holdDowns.length < 9; now += 200_000) {
    const ms = flap(liveness, now);
    holdDowns.push(ms / 1000);
    assert.equal(liveness.state, ms ? "flapping" : "up");
    assert.equal(liveness.advance(now + 1000 + ms, TIMEOUT_MS), undefined);
    assert.equal(liveness.state, "up");
  }
  assert.deepEqual(holdDowns, [0, 3, 6, 12, 24, 48, 96, 120, 120]);
  assert.equal(flap(liveness, 2_400_000), 0, "after ten minutes up");
});

Deno.test("a failure in the hold-down starts a longer one, and a long outage clears no record", () => {
  const liveness = new Liveness();
  assert.deepEqual([0, 2000, 4000].map((now) => flap(liveness, now)), [0, 3000, 6000]);
  liveness.absent(6000);
  liveness.advance(6000, TIMEOUT_MS);
  liveness.present();
  assert.equal(liveness.advance(86_400_000, TIMEOUT_MS), 12_000);
});

Deno.test("the timeout counts from when the node fell silent, unless its death is certain", () => {
  const liveness = new Liveness();
  liveness.absent(3000);
  assert.deepEqual([liveness.advance(3000, 10_000), liveness.state], [7000, "up"]);
  liveness.present();
  assert.deepEqual([liveness.advance(20_000, 10_000), liveness.state], [undefined, "up"]);
  liveness.absent(30_000, true);
  liveness.advance(30_000, 10_000);
  assert.equal(liveness.state, "down");
  liveness.advance(30_000, 0);
  assert.equal(liveness.state, "up");
});

Deno.test("a node that was saved as down stays so until it answers", () => {
  const liveness = new Liveness("down");
  liveness.advance(0, 3_600_000);
  assert.equal(liveness.state, "down");
  liveness.present();
  liveness.advance(1, 3_600_000);
  assert.equal(liveness.state, "up");
});

const HERE = { address: "10.244.1.1", node: "here" };
const NEXT = { address: "10.244.2.1", node: "next", uid: "1" };
const FAR = { address: "10.244.3.1", node: "far" };
const NODES = ["here", "next"].map((key) => ({ ...NODE, key, labels: { shop: "1" } }));
const nextIs = (fault, others = []) => new Map(withNodeFault(others, [NEXT], fault));

function rulesetWith(topologyKeys, endpoints, overrides) {
  const objects = [...NODES, service("web", { topologyKeys }), slice("web", endpoints)];
  return rulesetOf(objects, { overrides });
}

Deno.test("a node that is down is never used, and one that is flapping is the last resort", () => {
  const [down, flapping] = [nextIs("down"), nextIs("flapping")];
  const held = nextIs("down", [["10.244.2.1 1", { heldFor: ["default/web"] }]]);
  const heldHere = new Map([[HERE.address, { heldFor: ["default/web"] }]]);
  for (
    const [keys, endpoints, overrides, want] of [
      [undefined, [HERE, NEXT], down, "here"],
      [undefined, [NEXT], down, ""],
      [undefined, [{ ...HERE, state: "terminating" }, NEXT], down, "here"],
      [undefined, [{ ...NEXT, state: "unready" }], held, ""],
      [undefined, [{ ...HERE, state: "unready" }, NEXT], mergeOverrides([down, heldHere]), "here"],
      [undefined, [HERE, NEXT], mergeOverrides([down, deadAt(8080, HERE.address)]), "here"],
      [["shop", "*"], [NEXT, FAR], down, "far"],
      [["shop"], [NEXT, FAR], down, ""],
      [undefined, [HERE, NEXT], flapping, "here"],
      [undefined, [NEXT], flapping, "next"],
      [undefined, [HERE, NEXT], mergeOverrides([flapping, deadAt(8080, HERE.address)]), "next"],
      [["shop", "*"], [NEXT, FAR], flapping, "far"],
    ]
  ) {
    const { backends } =
      rulesetWith(keys, endpoints, overrides).find("10.96.0.1", "tcp", 80).selection;
    const says = JSON.stringify([keys, endpoints, [...overrides]]);
    assert.equal(backends.map(({ endpoint }) => endpoint.node).join(" "), want, says);
  }
});

Deno.test("the summary names the endpoints of a node that is down", () => {
  const { nodeDown, withoutEndpoints } = summaryOf(rulesetWith(undefined, [NEXT], nextIs("down")));
  assert.deepEqual(nodeDown, [{ service: "default/web", endpoints: [NEXT.address] }]);
  assert.deepEqual(withoutEndpoints, ["default/web"]);
});
