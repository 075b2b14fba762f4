import assert from "node:assert/strict";
import { ClusterState } from "../../../rules/model/cluster_state.ts";
import { HoldList, isCredibleMove, worthHolding, WriteOffs } from "../../../rules/site/mod.ts";
import { contextOf, HOST, NODE, service, slice } from "../model.ts";

const ONE = { address: "10.244.1.1", node: "here", uid: "one" };
const TWO = { address: "10.244.2.1", node: "next", uid: "two" };
const unready = (endpoint) => ({ ...endpoint, state: "unready" });
const nodeIn = (key, shop, unheard) => ({ ...NODE, key, labels: { shop }, unheard });
const [OURS, NEXT] = [
  (unheard) => nodeIn("here", "1", unheard),
  (unheard) => nodeIn("next", "1", unheard),
];
const WRITTEN_OFF = slice("web", [unready(ONE), unready(TWO)]);

/** `deliver` takes one commit's changes, as `[object, version]`, and names the pods to hold. */
function cluster(...objects) {
  const state = new ClusterState([OURS(), NEXT(), slice("web", [ONE, TWO]), ...objects]);
  const context = contextOf(state, { settings: { siteLabel: "shop" } });
  const writeOffs = new WriteOffs();
  const apply = (events) =>
    events.flatMap(([object, version]) => state.apply({ ...object, object, version }) ?? []);
  const deliver = (events, wasMissed = false) =>
    worthHolding(
      writeOffs.unheardIn({ changes: apply(events), wasMissed }, state, context),
      state,
      context,
    )
      .map(({ endpoint }) => endpoint.uid).join(" ");
  return { state, context, apply, deliver };
}

Deno.test("a write-off is held if it was missed, or made while a Node of its own was Unknown", () => {
  for (
    const [story, events, want] of [
      ["all is heard", [[WRITTEN_OFF, 2]], ""],
      ["this Node is unheard", [[OURS(true), 1], [WRITTEN_OFF, 2]], "one two"],
      ["a neighbour is unheard", [[NEXT(true), 1], [WRITTEN_OFF, 2]], "two"],
      ["another site's is", [[nodeIn("next", "2", true), 1], [WRITTEN_OFF, 2]], ""],
      ["the Node's news comes late", [[WRITTEN_OFF, 2], [OURS(true), 1]], "one two"],
      ["the pods were sick first", [[WRITTEN_OFF, 1], [OURS(true), 2]], ""],
      ["the slice's news comes late", [[OURS(true), 1], [OURS(), 3], [WRITTEN_OFF, 2]], "one two"],
      ["the Node was heard again first", [[OURS(true), 1], [OURS(), 2], [WRITTEN_OFF, 3]], ""],
    ]
  ) {
    const { deliver } = cluster();
    assert.equal(events.map((event) => deliver([event])).join(""), want, story);
  }
  assert.equal(cluster().deliver([[WRITTEN_OFF]], true), "one two");
});

Deno.test("only a pod that was serving is held, whichever slice and address it has now", () => {
  const missed = (...slices) => cluster().deliver(slices.map((each) => [each]), true);
  assert.equal(missed(slice("web", [unready({ ...ONE, uid: "new" })])), "");
  assert.equal(missed(slice("web", [unready({ ...ONE, address: "10.244.1.9" })])), "one");
  assert.equal(missed(slice("web", [TWO]), slice("web", [unready(ONE)], { name: "web-2" })), "one");
  assert.equal(missed(slice("db", [unready(ONE)])), "");
  const savedWithoutUids = cluster(slice("web", [{ ...ONE, uid: undefined }]));
  assert.equal(savedWithoutUids.deliver([[WRITTEN_OFF]], true), "one");
  const sick = cluster(slice("web", [unready(ONE), TWO]));
  assert.equal(sick.deliver([[WRITTEN_OFF]], true), "two");
});

Deno.test("another site's pods are not held for a Service that has some here", () => {
  const objects = [nodeIn("next", "2"), service("web", { topologyKeys: ["shop", "*"] })];
  assert.equal(cluster(...objects).deliver([[WRITTEN_OFF]], true), "one");
  const remote = cluster(...objects, slice("web", [TWO]));
  assert.equal(remote.deliver([[slice("web", [unready(TWO)])]], true), "two");
});

Deno.test("a hold ends when the pod serves or goes, or its address is another's", () => {
  for (
    const [change, want] of [
      [slice("web", [ONE]), ["serving"]],
      [slice("web", [{ ...ONE, state: "terminating" }]), ["serving"]],
      [slice("web", [TWO]), ["gone"]],
      [slice("web", [unready({ ...ONE, uid: "new" })]), ["gone"]],
      [slice("db", [{ ...ONE, uid: "new" }]), ["address_taken"]],
      [slice("db", [ONE]), []],
      [slice("web", [unready({ ...ONE, address: "10.244.1.9" })]), []],
    ]
  ) {
    const { state, apply } = cluster(WRITTEN_OFF);
    const endings = [];
    const list = new HoldList("boot", (_, why) => endings.push(why));
    list.add({ service: "default/web", ...ONE, boot: "boot", spentMs: 0 });
    const changes = apply([[change]]);
    list.review([change.service], state);
    list.endReused(changes, () => false);
    assert.deepEqual(endings, want, JSON.stringify(change));
  }
});

Deno.test("a hold from an earlier boot vouches for no address here, until the cluster lists another", () => {
  const { state, context, apply } = cluster(WRITTEN_OFF);
  const list = new HoldList("new boot");
  for (const each of [ONE, TWO]) {
    list.add({ service: "default/web", ...each, boot: "old", spentMs: 0 });
  }
  const doubts = (trusts) =>
    [...list.overrides(state, context, HOST, trusts).values()].map(({ unconfirmed }) =>
      unconfirmed
    );
  assert.deepEqual(doubts(false), ["reboot", undefined]);
  assert.deepEqual(doubts(true), [undefined, undefined]);
  apply([[slice("web", [unready({ ...ONE, address: "10.244.1.9" }), unready(TWO)])]]);
  list.review(["default/web"], state);
  assert.deepEqual(doubts(false), [undefined, undefined]);
});

Deno.test("a node is believed about an address only in the pod ranges", () => {
  const node = { podCIDRs: ["10.244.2.0/24"] };
  for (
    const [listed, claimed, want] of [
      ["10.244.2.1", "10.244.2.9", true],
      ["10.244.2.1", "10.244.1.9", false],
      ["10.244.2.1", "192.0.2.9", false],
      ["10.244.77.1", "10.244.78.1", true],
      ["10.244.77.1", "10.244.0.1", false],
      ["10.244.77.1", "192.0.2.9", false],
    ]
  ) {
    assert.equal(
      isCredibleMove(listed, claimed, node, ["10.244.0.0/16"], ["10.244.0.1"]),
      want,
      claimed,
    );
  }
});
